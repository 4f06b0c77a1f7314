"""Random contractions, convolutions and poolings."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from loop_ops import broadcast_along, pointwise, transposed
from movement_ops import collapsed, expanded, joined, padded, stretch
from program import (
    Dynamic,
    Program,
    Size,
    Value,
    computed_as,
    number,
    numbers,
    require,
    spell,
    types,
)

MOST_STEPS = 10**7
WIDER = {"f16": "f32", "bf16": "f32", "f32": "f64", "i8": "i32"}


def _pick(p: Program, least_rank: int) -> Value:
    return p.pick(lambda value: value.element != "i1" and value.rank >= least_rank)


def _result_element(p: Program, x: Value) -> str:
    return WIDER.get(x.element, x.element) if p.chance(0.3) else x.element


def _multiplied(p: Program, a: Value, b: Value, shape: list[Size], named: str = "") -> Value:
    """By strew.matmul, or by the linalg op `named`."""
    element = _result_element(p, a)
    bound = a.bound * b.bound * number(a.shape[-1])
    require(math.prod(numbers([*shape, a.shape[-1]])) <= MOST_STEPS)

    def product(x: Any, y: Any) -> Any:
        return x.astype(computed_as(element)) @ y.astype(computed_as(element))

    if not named:
        result = p.value(shape, element, bound)
        return p.emit(
            result,
            f"strew.matmul {a.name}, {b.name} : ({types([a, b])}) -> {result.type}",
            [a, b],
            product,
        )
    init = p.accumulator(shape, element)
    text = f"linalg.{named} ins({spell([a, b])} : {types([a, b])}) outs({init.name} : {init.type}) -> {init.type}"
    return p.emit(
        p.value(shape, element, bound + init.bound),
        text,
        [a, b, init],
        lambda x, y, z: z + product(x, y),
    )


def matmul(p: Program) -> None:
    a = _pick(p, 1)
    batch, rows, inner = list(a.shape[:-2]), list(a.shape[-2:-1]), a.shape[-1]
    rank = p.rng.choice([1, 2, 2, 3, 4])
    columns = list(p.shape(rank > 1))
    other: list[Size] = []
    for dim in range(-1, 1 - rank, -1):
        if -dim > len(batch):
            batch.insert(0, p.size())
        elif batch[dim] == 1:
            batch[dim] = p.static_size()
        other.insert(
            0,
            1
            if -dim <= a.rank - 2 and a.shape[dim - 2] == batch[dim] and p.chance(0.3)
            else batch[dim],
        )
    b = p.operand([*other, inner, *columns], a.element)
    named = {(1, 1): "dot", (2, 1): "matvec", (1, 2): "vecmat", (2, 2): "matmul"}.get(
        (a.rank, rank), ""
    )
    _multiplied(p, a, b, [*batch, *rows, *columns], named if p.chance(0.5) else "")


def einsum(p: Program) -> None:
    x = _pick(p, 0)
    sizes = dict(zip("abcde", x.shape, strict=False)) | dict(
        zip("yz", p.shape(p.rng.randint(0, 2)), strict=False)
    )
    operands, words = [x], ["abcde"[: x.rank]]
    for _ in range(p.rng.choice([0, 1, 1, 1, 1, 2])):
        word = "".join(p.rng.sample(list(sizes), p.rng.randint(0, min(len(sizes), 3))))
        words.append(word + word[:1] * p.chance(0.1))
        operands.append(p.operand([sizes[letter] for letter in words[-1]], x.element))
    letters = sorted(set("".join(words)))
    out = "".join(p.rng.sample(letters, p.rng.randint(0, len(letters))))
    if p.setting.has_non_finites:
        # Summing an operand before multiplying by another, as an einsum may, spares some NaN.
        require(len(words) < 3 and all(set(word) | set(out) == set(letters) for word in words))
    terms = math.prod(number(sizes[letter]) for letter in letters if letter not in out)
    require(math.prod(number(sizes[letter]) for letter in letters) <= MOST_STEPS)
    bound = terms * math.prod(operand.bound for operand in operands)
    result = p.value([sizes[letter] for letter in out], _result_element(p, x), bound)
    equation = f"{','.join(words)}->{out}"
    text = f'strew.einsum "{equation}" {spell(operands)} : ({types(operands)}) -> {result.type}'
    p.emit(
        result,
        text,
        operands,
        lambda *xs: np.einsum(equation, *(a.astype(computed_as(result.element)) for a in xs)),
    )


def _flattened(p: Program, x: Value, kept: int) -> Value:
    return collapsed(
        p, x, [list(range(x.rank - kept)), *([dim] for dim in range(x.rank - kept, x.rank))]
    )


def view_matmul_view(p: Program) -> None:
    """A linear layer, its weight's gradient, and batch x heads, as front ends write them."""
    x = _pick(p, 3)
    inner, columns = x.shape[-1], p.size()
    kind = p.rng.choice(["linear", "linear", "gradient", "broadcast", "heads"])
    named = "matmul" if p.chance(0.5) else ""
    if kind == "gradient":
        other = _flattened(p, p.operand([*x.shape[:-1], columns], x.element), 1)
        _multiplied(p, transposed(p, _flattened(p, x, 1), [1, 0]), other, [inner, columns], named)
        return
    kept = 1 if kind == "linear" else 2
    flat = _flattened(p, x, kept) if x.rank > kept + 1 else x
    if kind == "heads" and flat is not x:
        weight = _flattened(p, p.operand([*x.shape[:-2], inner, columns], x.element), 2)
    elif p.chance(0.5):
        weight = transposed(p, p.operand([columns, inner], x.element), [1, 0])
    else:
        weight = p.operand([inner, columns], x.element)
    if weight.rank < flat.rank:
        weight = broadcast_along(p, weight, 0, flat.shape[0])
    product = _multiplied(
        p, flat, weight, [*flat.shape[:-1], columns], named and "batch_" * (kept - 1) + named
    )
    if p.chance(0.3):
        pointwise(p)
        product = p.pick(lambda value: value.shape == product.shape)
    if flat is not x:
        expanded(p, product, 0, x.shape[:-kept])


def _prepare_image(p: Program, x: Value, spatial: range) -> Value:
    """Pads, extends or crops it, as is common before a convolution."""
    dim = p.rng.choice(spatial)
    if p.chance(0.15):
        before = [*x.shape[:dim], p.rng.randint(1, 3), *x.shape[dim + 1 :]]
        x = joined(p, [p.operand(before, x.element), x], dim)
    elif p.chance(0.15) and number(x.shape[dim]) > 3:
        x = stretch(p, x, dim, p.rng.randint(0, 2), p.less(x.shape[dim], 2))
    if p.chance(0.5):
        return x
    pair = (p.amount(p.rng.choice([1, 1, 2, 3])), p.rng.choice([0, 1, 1, 3]))
    return padded(p, x, [pair if each in spatial else (0, 0) for each in range(x.rank)])


def _window_count(p: Program, given: Size, count: int, extent: int, stride: int) -> Dynamic:
    text = f"arith.divsi {p.index(p.less(given, extent - stride))}, {p.index(stride)} : index"
    return Dynamic(count, p.line(text, "index", is_global=True))


def window(p: Program) -> None:
    """A convolution or pooling over one or two dimensions, with channels last or first."""
    element = p.pick_real().element
    x = p.pick(lambda v: v.rank in (3, 4) and v.element == element) if p.chance(0.5) else None
    x = x or p.argument(
        [p.size(), *(p.amount(p.rng.randint(3, 13)) for _ in range(p.rng.randint(2, 3)))], element
    )
    count, is_first = x.rank - 2, p.chance(0.5)
    spatial = range(2, x.rank) if is_first else range(1, x.rank - 1)
    x = _prepare_image(p, x, spatial)
    taps, strides, dilations = (
        [p.rng.choice(options) for _ in spatial]
        for options in ([1, 2, 3, 3], [1, 1, 2, 3], [1, 1, 2])
    )
    given = [x.shape[dim] for dim in spatial]
    sizes = [
        (n - (t - 1) * d - 1) // s + 1
        for n, t, s, d in zip(numbers(given), taps, strides, dilations, strict=True)
    ]
    require(min(sizes) > 0)
    counts = [
        size if isinstance(n, int) else _window_count(p, n, size, (t - 1) * d + 1, s)
        for n, size, t, s, d in zip(given, sizes, taps, strides, dilations, strict=True)
    ]
    channels = x.shape[1 if is_first else -1]
    kind = p.rng.choice(["conv", "conv", "sum", "max"])
    features = p.size() if kind == "conv" else channels
    letters = "hw"[-count:]
    layout = f"nc{letters}" if is_first else f"n{letters}c"
    op = f"pooling_{layout}_{kind}"
    kernel_shape: list[Size] = list(taps)
    if kind == "conv":
        op = f"conv_{count}d_{layout}_{f'fc{letters}' if is_first else f'{letters}cf'}"
        kernel_shape = [features, channels, *taps] if is_first else [*taps, channels, features]
    require(math.prod([*numbers([*x.shape, features]), *taps]) <= MOST_STEPS)
    kernel = p.operand(kernel_shape, element)
    init = p.accumulator(
        [x.shape[0], features, *counts] if is_first else [x.shape[0], *counts, features], element
    )

    def compute(image: Any, weights: Any, total: Any) -> Any:
        if is_first:
            image, total = np.moveaxis(image, 1, -1), np.moveaxis(total, 1, -1)
            weights = np.moveaxis(weights, (0, 1), (-1, -2)) if kind == "conv" else weights
        for tap in itertools.product(*map(range, taps)):
            at = [
                slice(t * d, t * d + (n - 1) * s + 1, s)
                for t, d, n, s in zip(tap, dilations, sizes, strides, strict=True)
            ]
            seen = image[(slice(None), *at)]
            total = (
                np.maximum(total, seen)
                if kind == "max"
                else total + (seen @ weights[tap] if kind == "conv" else seen)
            )
        return np.moveaxis(total, -1, 1) if is_first else total

    bound = init.bound + x.bound * math.prod(taps) * (
        kernel.bound * number(channels) if kind == "conv" else 1
    )
    text = (
        f"linalg.{op} {{strides = dense<{strides}> : tensor<{count}xi64>, dilations = dense<{dilations}> : tensor<{count}xi64>}}"
        f" ins({spell([x, kernel])} : {types([x, kernel])}) outs({init.name} : {init.type}) -> {init.type}"
    )
    p.emit(p.value(init.shape, element, bound), text, [x, kernel, init], compute)


OPS: dict[Callable[[Program], None], int] = {matmul: 9, einsum: 6, view_matmul_view: 6, window: 5}
