"""Random ops that reshape, slice, join, pad or place tensors."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from loop_ops import factory, transpose
from placements import divisors
from program import (
    COMPLEX,
    Dynamic,
    Program,
    Size,
    UnfitError,
    Value,
    computed_as,
    constant_op,
    number,
    numbers,
    require,
    spell,
    types,
)


def _unary(
    p: Program, op: str, x: Value, result: Value, compute: Callable[[Any], Any], more: str = ""
) -> Value:
    return p.emit(result, f"strew.{op} {x.name}{more} : ({x.type}) -> {result.type}", [x], compute)


def viewed(p: Program, x: Value, shape: Sequence[Size]) -> Value:
    result = p.value(shape, x.element, x.bound)
    dynamic = [size for size in shape if isinstance(size, Dynamic)]

    def compute(array: Any) -> Any:
        return array.reshape(numbers(shape))

    if shape and p.chance(0.15):
        sizes = f"tensor<{len(shape)}xindex>"
        held = p.line(f"tensor.from_elements {', '.join(map(p.index, shape))} : {sizes}", sizes)
        return p.emit(
            result,
            f"tensor.reshape {x.name}({held}) : ({x.type}, {sizes}) -> {result.type}",
            [x],
            compute,
        )
    is_inferred = not dynamic or (len(dynamic) == 1 and 0 not in shape and p.chance(0.5))
    return _unary(p, "view", x, result, compute, "" if is_inferred else f" sizes({spell(dynamic)})")


def _factors(p: Program, size: int) -> list[int]:
    factors: list[int] = []
    for _ in range(p.rng.choice([0, 1, 1, 2])):
        factors.append(p.rng.choice(divisors(size) or [2]))
        size //= factors[-1]
    return [*factors, size]


def view(p: Program) -> None:
    """Merges some neighbouring dimensions and divides them anew."""
    x = p.pick()
    start = p.rng.randint(0, max(x.rank - 1, 0))
    end = p.rng.randint(start, x.rank)
    merged = p.arithmetic("muli", x.shape[start:end])
    viewed(
        p,
        x,
        [
            *x.shape[:start],
            *([merged] if isinstance(merged, Dynamic) else _factors(p, merged)),
            *x.shape[end:],
        ],
    )


def collapsed(p: Program, x: Value, groups: list[list[int]]) -> Value:
    shape = [p.arithmetic("muli", [x.shape[dim] for dim in group]) for group in groups]
    if p.chance(0.4):
        return viewed(p, x, shape)
    result = p.value(shape, x.element, x.bound)
    text = f"tensor.collapse_shape {x.name} {groups} : {x.type} into {result.type}"
    return p.emit(result, text, [x], lambda array: array.reshape(numbers(shape)))


def collapse(p: Program) -> None:
    x = p.pick(lambda value: value.rank > 1)
    joined = p.rng.randrange(1, x.rank)
    starts = [dim for dim in range(x.rank) if dim == 0 or (dim != joined and p.chance(0.7))]
    collapsed(
        p,
        x,
        [list(range(start, end)) for start, end in zip(starts, [*starts[1:], x.rank], strict=True)],
    )


def expanded(p: Program, x: Value, dim: int, parts: Sequence[Size]) -> Value:
    shape = [*x.shape[:dim], *parts, *x.shape[dim + 1 :]]
    if p.chance(0.4):
        return viewed(p, x, shape)
    result = p.value(shape, x.element, x.bound)
    groups = [[each] for each in range(len(shape))]
    groups[dim : dim + len(parts)] = [list(range(dim, dim + len(parts)))]
    text = f"tensor.expand_shape {x.name} {groups} output_shape [{spell(shape)}] : {x.type} into {result.type}"
    return p.emit(result, text, [x], lambda array: array.reshape(numbers(shape)))


def expand(p: Program) -> None:
    x = p.pick(lambda value: value.rank > 0)
    dim = p.rng.randrange(x.rank)
    size = x.shape[dim]
    parts: list[Size] = list(_factors(p, number(size)))
    require(len(parts) > 1)
    if isinstance(size, Dynamic):
        part = p.rng.randrange(len(parts))
        others = math.prod(numbers([*parts[:part], *parts[part + 1 :]]))
        require(others)
        text = f"arith.divui {size.name}, {p.index(others)} : index"
        parts[part] = Dynamic(number(parts[part]), p.line(text, "index", is_global=True))
    expanded(p, x, dim, parts)


def repeat(p: Program) -> None:
    x = p.pick()
    added = [p.rng.randint(1, 4) for _ in range(p.chance(0.3))]
    counts = [1 if isinstance(size, Dynamic) else p.rng.choice([1, 1, 2, 3, 4]) for size in x.shape]
    shape = [
        *added,
        *(
            size if count == 1 else number(size) * count
            for size, count in zip(x.shape, counts, strict=True)
        ),
    ]
    _unary(
        p,
        "repeat",
        x,
        p.value(shape, x.element, x.bound),
        lambda array: np.tile(array, [*added, *counts]),
    )


def complex_view(p: Program) -> None:
    x = p.pick(
        lambda value: value.element == COMPLEX or (value.element == "f32" and value.rank > 0)
    )
    if x.element == COMPLEX:
        result = p.value([*x.shape, 2], "f32", x.bound)
        _unary(p, "view_as_real", x, result, lambda array: np.stack([array.real, array.imag], -1))
        return
    last = x.shape[-1]
    require(isinstance(last, int) and last % 2 == 0)
    pairs = x if last == 2 else viewed(p, x, [*x.shape[:-1], number(last) // 2, 2])
    result = p.value(pairs.shape[:-1], COMPLEX, 2 * x.bound)
    _unary(p, "view_as_complex", pairs, result, lambda array: array[..., 0] + 1j * array[..., 1])


def joined(p: Program, parts: Sequence[Value], dim: int) -> Value:
    x = parts[0]
    size = p.arithmetic("addi", [part.shape[dim] for part in parts])
    result = p.value(
        [*x.shape[:dim], size, *x.shape[dim + 1 :]], x.element, max(part.bound for part in parts)
    )
    text = f"tensor.concat dim({dim}) {spell(parts)} : ({types(parts)}) -> {result.type}"
    if p.chance(0.6):
        given = list(parts)
        if p.chance(0.15):
            given.insert(p.rng.randint(0, len(parts)), p.argument([0], x.element))
        text = f"strew.cat {spell(given)} dim = {dim - x.rank * p.chance(0.5)} : ({types(given)}) -> {result.type}"
    return p.emit(result, text, parts, lambda *arrays: np.concatenate(arrays, dim))


def cat(p: Program) -> None:
    x = p.pick(lambda value: value.rank > 0)
    dim = p.rng.randrange(x.rank)
    sizes = [
        x.shape[dim] if p.chance(0.4) else p.size() for _ in range(p.rng.choice([0, 1, 1, 1, 2, 3]))
    ]
    parts = [
        x,
        *(p.operand([*x.shape[:dim], size, *x.shape[dim + 1 :]], x.element) for size in sizes),
    ]
    joined(p, p.rng.sample(parts, len(parts)), dim)


class Box:
    """The offsets, sizes and strides of a slice of `whole`; at first all of it."""

    def __init__(self, p: Program, whole: Value) -> None:
        # MLIR refuses even an empty slice of a dimension that is known to be empty.
        require(0 not in whole.shape)
        self.offsets: list[Size | Value] = [0] * whole.rank
        self.sizes = p.own_sizes(whole)
        self.strides: list[Size] = [1] * whole.rank
        self.shape = list(whole.shape)

    def narrow(self, dim: int, offset: Size | Value, size: Size, stride: Size = 1) -> None:
        self.offsets[dim], self.strides[dim] = offset, stride
        self.sizes[dim] = self.shape[dim] = size

    def text(self) -> str:
        return f"[{spell(self.offsets)}] [{spell(self.sizes)}] [{spell(self.strides)}]"

    def operands(self) -> list[Value]:
        return [offset for offset in self.offsets if isinstance(offset, Value)]

    def slices(self, offsets: Sequence[Any]) -> tuple[slice, ...]:
        given = iter(offsets)
        starts = [
            int(next(given)) if isinstance(offset, Value) else number(offset)
            for offset in self.offsets
        ]
        steps = zip(starts, numbers(self.sizes), numbers(self.strides), strict=True)
        return tuple(
            slice(start, end if (end := start + size * stride) >= 0 else None, stride)
            for start, size, stride in steps
        )


def _draw_box(p: Program, x: Value) -> Box:
    box = Box(p, x)
    chosen = p.rng.randrange(x.rank)
    for dim, size in enumerate(numbers(x.shape)):
        if size == 0 or (dim != chosen and p.chance(0.7)):
            continue
        stride = p.rng.choice([1, 1, 1, 1, 2, 3])
        count: Size = p.rng.choice([1, *[p.rng.randint(1, -(-size // stride))] * 3])
        if p.chance(0.02):
            count = 0
        room = min(size - (number(count) - 1) * stride - 1, size - 1)
        fitting = [each for each in p.dynamics if each.size <= size]
        if fitting and p.chance(0.2):
            count, stride = p.rng.choice(fitting), 1
            room = min(size - count.size, size - 1)
        if number(count) > 0 and p.chance(0.12):
            count = size if p.chance(0.5) and stride == 1 and x.shape[dim] == size else count
            box.narrow(dim, size - 1, count, p.amount(-stride))
            continue
        box.narrow(
            dim,
            p.offset(room) if p.chance(0.3) else p.rng.choice([0, room, p.rng.randint(0, room)]),
            count,
            p.amount(stride) if stride > 1 else 1,
        )
    if p.chance(0.5):
        box.shape = [size for size in box.shape if size != 1]
    return box


def _sliced(p: Program, x: Value, box: Box) -> Value:
    result = p.value(box.shape, x.element, x.bound)
    text = f"tensor.extract_slice {x.name}{box.text()} : {x.type} to {result.type}"
    return p.emit(
        result,
        text,
        [x, *box.operands()],
        lambda array, *at: array[box.slices(at)].reshape(numbers(box.shape)),
    )


def extract_slice(p: Program) -> None:
    x = p.pick(lambda value: value.rank > 0)
    _sliced(p, x, _draw_box(p, x))


def split(p: Program) -> None:
    """Into parts that groups can serve, which are sometimes joined again in another order."""
    x = p.pick(lambda value: value.rank > 0)
    dim = p.rng.randrange(x.rank)
    size = x.shape[dim]
    require(isinstance(size, int) and size > 1)
    step = p.rng.choice(divisors(number(size))[:-1])
    ends = sorted({*(p.rng.randrange(step, number(size), step) for _ in range(2)), number(size)})
    parts = []
    for start, end in zip([0, *ends], ends, strict=False):
        box = Box(p, x)
        box.narrow(dim, start, end - start)
        parts.append(_sliced(p, x, box))
    if p.chance(0.4):
        joined(p, parts[::-1], dim)


def stretch(p: Program, x: Value, dim: int, start: Size, size: Size) -> Value:
    box = Box(p, x)
    box.narrow(dim, start, size)
    return _sliced(p, x, box)


def roll(p: Program) -> None:
    """Joins the ends of a tensor the other way round, or to it, or shifts in another."""
    x = p.pick(lambda value: value.rank > 0)
    dim = p.rng.randrange(x.rank)
    size = x.shape[dim]
    require(number(size) > 1)
    cut = p.amount(p.rng.randrange(1, number(size)))
    head, tail = stretch(p, x, dim, 0, cut), stretch(p, x, dim, cut, p.less(size, cut))
    other = p.operand([*x.shape[:dim], p.size(), *x.shape[dim + 1 :]], x.element)
    orders = [[tail, head], [tail, x, head], [tail, other], [other, head], [head, other, tail]]
    parts = p.rng.choice([orders[0], *orders])
    for part in (head, tail):
        p.blocks[-1].tensors.remove(part)
    joined(p, parts, dim)


def insert_slice(p: Program) -> None:
    x = p.pick(lambda value: value.rank > 0)
    box = _draw_box(p, x)
    update = p.operand(box.shape, x.element)

    def compute(whole: Any, part: Any, *at: Any) -> Any:
        whole = whole.copy()
        whole[box.slices(at)] = part.reshape(numbers(box.sizes))
        return whole

    text = (
        f"tensor.insert_slice {update.name} into {x.name}{box.text()} : {update.type} into {x.type}"
    )
    p.emit(
        p.value(x.shape, x.element, max(x.bound, update.bound)),
        text,
        [x, update, *box.operands()],
        compute,
    )


def move_element(p: Program) -> None:
    def position(value: Value) -> list[Value]:
        return [p.offset(size - 1) for size in numbers(value.shape)]

    source = p.pick(lambda value: 0 not in numbers(value.shape))
    target = p.pick(lambda value: 0 not in numbers(value.shape) and value.element == source.element)
    read, written = position(source), position(target)
    element = p.value((), source.element, source.bound, is_scalar=True)
    p.emit(
        element,
        f"tensor.extract {source.name}[{spell(read)}] : {source.type}",
        [source, *read],
        lambda a, *at: a[at],
    )

    def compute(whole: Any, scalar: Any, *at: Any) -> Any:
        whole = whole.copy()
        whole[at] = scalar
        return whole

    text = f"tensor.insert {element.name} into {target.name}[{spell(written)}] : {target.type}"
    p.emit(
        p.value(target.shape, target.element, max(source.bound, target.bound)),
        text,
        [target, element, *written],
        compute,
    )


def padded(p: Program, x: Value, amounts: Sequence[tuple[Size, Size]]) -> Value:
    constant = p.rng.choice([0, 0, 1])
    shape = [
        size if pair == (0, 0) else p.arithmetic("addi", [size, *pair])
        for size, pair in zip(x.shape, amounts, strict=True)
    ]
    result = p.value(shape, x.element, x.bound + 1)
    padding = p.line(constant_op(constant, x.element), x.element)
    low, high = zip(*amounts, strict=True)
    text = (
        f"tensor.pad {x.name} low[{spell(low)}] high[{spell(high)}] {{\n"
        f"^bb0({', '.join(f'%i{dim}: index' for dim in range(x.rank))}):\n"
        f"tensor.yield {padding} : {x.element}\n}} : {x.type} to {result.type}"
    )
    value = np.array(constant, computed_as(x.element))
    widths = [numbers(pair) for pair in amounts]
    return p.emit(result, text, [x], lambda array: np.pad(array, widths, constant_values=value))


def pad(p: Program) -> None:
    x = p.pick(lambda value: value.rank > 0)
    lows, highs = (
        [p.amount(p.rng.choice([0, 0, 0, 1, 2, most])) for _ in x.shape] for most in (4, 6)
    )
    padded(p, x, list(zip(lows, highs, strict=True)))


def moved_factory(p: Program) -> None:
    """Ranks must make their parts of whatever is made of a factory."""
    factory(p)
    for _ in range(p.rng.randint(1, 3)):
        with contextlib.suppress(UnfitError):
            p.rng.choice([extract_slice, extract_slice, view, roll, pad, repeat, transpose])(p)


def cast(p: Program) -> None:
    """Tells the compiler the dynamic sizes."""
    x = p.pick(lambda value: numbers(value.shape) != value.shape)
    result = p.value(
        [number(size) if p.chance(0.5) else size for size in x.shape], x.element, x.bound
    )
    p.emit(result, f"tensor.cast {x.name} : {x.type} to {result.type}", [x], lambda array: array)


def redistribute(p: Program) -> None:
    x = p.pick()
    text = f"strew.redistribute {x.name} to {p.sharding(x)} : {x.type}"
    p.emit(p.value(x.shape, x.element, x.bound), text, [x], lambda array: array)


def stride_order(p: Program) -> None:
    x = p.pick(lambda value: value.rank > 1)
    text = f"strew.stride_order {x.name} {p.permutation(x.rank)} : {x.type}"
    p.emit(p.value(x.shape, x.element, x.bound), text, [x], lambda array: array)


def barrier(p: Program) -> None:
    inputs = [p.pick() for _ in range(p.rng.randint(1, 2))]
    results = [p.value(x.shape, x.element, x.bound) for x in inputs]
    p.define(
        results, f"strew.barrier {spell(inputs)} : {types(inputs)}", inputs, lambda *arrays: arrays
    )


OPS: dict[Callable[[Program], None], int] = {
    view: 8,
    collapse: 3,
    expand: 3,
    repeat: 3,
    complex_view: 3,
    cat: 6,
    extract_slice: 7,
    split: 3,
    roll: 4,
    moved_factory: 2,
    insert_slice: 5,
    move_element: 1,
    pad: 4,
    cast: 1,
    redistribute: 8,
    stride_order: 1,
    barrier: 1,
}
