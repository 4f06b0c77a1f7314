"""Random ops that are loop nests: pointwise ops, reductions and lookups."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from program import (
    COMPLEX,
    REALS,
    Program,
    Size,
    Value,
    generic,
    is_float,
    number,
    numbers,
    require,
    spell,
    tensor_type,
)
from scalars import BINARY, Body, Term, binary_bound, binary_op, cast_op, draw_binary

Map = Sequence[int | str]


def spread(array: Any, map_: Map, loops: int) -> Any:
    """With one dimension for each loop, of size 1 where the map lacks it."""
    used = [expr for expr in map_ if isinstance(expr, int)]
    array = array[*(slice(None) if isinstance(expr, int) else int(expr) for expr in map_), ...]
    return np.expand_dims(
        array.transpose(np.argsort(used).astype(int)),
        [each for each in range(loops) if each not in used],
    )


def reads(ins: Sequence[Value]) -> list[Term]:
    def read(index: int, value: Value) -> Term:
        return Term(f"%in{index}", value.element, value.bound, lambda xs: xs[index])

    return [read(index, value) for index, value in enumerate(ins)]


def draw_operands(
    p: Program, first: Value, sizes: Sequence[Size], count: int
) -> tuple[list[Value], list[Map]]:
    """`first`, which follows the leading loops, and others that are transposed or broadcast."""
    ins: list[Value] = [first]
    maps: list[Map] = [range(first.rank)]
    for _ in range(count):
        map_: list[int | str] = list(range(len(sizes)))
        if p.chance(0.5):
            map_ = [
                loop if p.chance(0.9) else "0"
                for loop in p.permutation(len(sizes))
                if p.chance(0.7)
            ]
        ins.append(
            p.operand([sizes[expr] if isinstance(expr, int) else 1 for expr in map_], first.element)
        )
        maps.append(map_)
    return ins, maps


def map_elements(
    p: Program,
    ins: Sequence[Value],
    maps: Sequence[Map],
    sizes: Sequence[Size],
    build: Callable[[Body, list[Term]], Term],
    order: Sequence[int] | None = None,
) -> Value:
    loops = len(sizes)
    out = list(range(loops) if order is None else order)
    body = Body(p)
    term = build(body, reads(ins))
    result = p.value([sizes[loop] for loop in out], term.element, term.bound)
    init = (
        p.operand(result.shape, term.element).name
        if p.chance(0.1)
        else p.empty(result.shape, term.element)
    )

    def compute(*arrays: Any) -> Any:
        whole = term.compute(
            [spread(array, map_, loops) for array, map_ in zip(arrays, maps, strict=True)]
        )
        return np.broadcast_to(whole, numbers(sizes)).transpose(out)

    return p.emit(
        result, generic(loops, [*maps, out], ins, [(init, result)], body.text(term)), ins, compute
    )


def map_alike(p: Program, ins: Sequence[Value], build: Callable[[Body, list[Term]], Term]) -> Value:
    return map_elements(p, ins, [range(ins[0].rank)] * len(ins), ins[0].shape, build)


def pointwise(p: Program) -> None:
    x = p.pick()
    sizes = [*x.shape, *p.shape(p.chance(0.15))]
    ins, maps = draw_operands(p, x, sizes, p.rng.choice([0, 1, 1, 2]))

    def build(body: Body, terms: list[Term]) -> Term:
        term = body.mix(terms, numbers(sizes))
        if p.chance(0.1):
            return body.greater(term, body.constant(0, term.element))
        return body.cast(term, p.rng.choice(REALS)) if p.chance(0.2) else term

    map_elements(p, ins, maps, sizes, build, p.permutation(len(sizes)) if p.chance(0.3) else None)


def tensor_arithmetic(p: Program) -> None:
    x = p.pick(lambda value: value.element != COMPLEX)
    if x.element == "i1" and p.chance(0.5):
        a, b = p.operand(x.shape, "f32"), p.operand(x.shape, "f32")
        text = f"arith.select {spell([x, a, b])} : {x.type}, {a.type}"
        p.emit(p.value(x.shape, "f32", a.bound + b.bound), text, [x, a, b], np.where)
    elif p.chance(0.25):
        result = p.value(x.shape, p.rng.choice(["f16", "bf16", "f32", "f64"]), x.bound)
        p.emit(
            result,
            f"{cast_op(x.element, result.element)} {x.name} : {x.type} to {result.type}",
            [x],
            lambda a: a,
        )
    else:
        kind = draw_binary(p, x.element)
        y = p.operand(x.shape, x.element)
        result = p.value(x.shape, x.element, binary_bound(kind, x.bound, y.bound))
        text = f"{binary_op(kind, x.element)} {x.name}, {y.name} : {x.type}"
        if kind in ("add", "sub", "mul") and p.chance(0.4):
            init = p.empty(x.shape, x.element)
            text = f"linalg.{kind} ins({x.name}, {y.name} : {x.type}, {x.type}) outs({init} : {x.type}) -> {x.type}"
        p.emit(result, text, [x, y], BINARY[kind][4])


def transpose(p: Program) -> None:
    x = p.pick(lambda value: value.rank > 1)
    transposed(p, x, p.permutation(x.rank))


def transposed(p: Program, x: Value, order: list[int]) -> Value:
    result = p.value([x.shape[dim] for dim in order], x.element, x.bound)
    init = p.empty(result.shape, x.element)
    text = f"linalg.transpose ins({x.name} : {x.type}) outs({init} : {result.type}) permutation = {order}"
    return p.emit(result, text, [x], lambda array: array.transpose(order))


def broadcast(p: Program) -> None:
    x = p.pick()
    broadcast_along(p, x, p.rng.randint(0, x.rank), p.size())


def broadcast_along(p: Program, x: Value, dim: int, size: Size) -> Value:
    result = p.value([*x.shape[:dim], size, *x.shape[dim:]], x.element, x.bound)
    init = p.empty(result.shape, x.element)
    text = f"linalg.broadcast ins({x.name} : {x.type}) outs({init} : {result.type}) dimensions = [{dim}]"
    return p.emit(
        result,
        text,
        [x],
        lambda array: np.broadcast_to(np.expand_dims(array, dim), numbers(result.shape)),
    )


def fold(kind: str, array: Any, dims: Sequence[int], init: Any) -> Any:
    """`init`, which has the other dimensions, with all elements along `dims` folded into it."""
    moved = np.moveaxis(array, dims, range(len(dims)))
    rows = moved.reshape(math.prod(moved.shape[: len(dims)]), *init.shape)
    return BINARY[kind][4].accumulate(np.concatenate([init[None], rows]), dtype=init.dtype)[-1]


def reduce_along(
    p: Program, x: Value, dims: list[int], kind: str, init: Value | None = None
) -> Value:
    kept = [size for dim, size in enumerate(x.shape) if dim not in dims]
    init = init or p.accumulator(kept, x.element)
    count = math.prod(number(x.shape[dim]) for dim in dims)
    result = p.value(init.shape, x.element, init.bound + x.bound * (count if kind == "add" else 2))
    text = (
        f"linalg.reduce ins({x.name} : {x.type}) outs({init.name} : {init.type}) dimensions = {dims}"
        f" (%in: {x.element}, %out: {x.element}) {{\n%t = {binary_op(kind, x.element)} %in, %out : {x.element}\n"
        f"linalg.yield %t : {x.element}\n}}"
    )
    return p.emit(result, text, [x, init], lambda array, start: fold(kind, array, dims, start))


def reduction(p: Program) -> None:
    x = p.pick(lambda value: value.rank > 0)
    dims = sorted(p.rng.sample(range(x.rank), p.rng.choice([1, 1, p.rng.randint(1, x.rank)])))
    if p.chance(0.3):
        kind = draw_binary(p, x.element)
        require(kind not in ("mul", "sub"))
        reduce_along(p, x, dims, kind)
        return
    ins, maps = draw_operands(p, x, x.shape, p.rng.choice([0, 0, 1]))
    out: Map = [dim for dim in range(x.rank) if dim not in dims]
    if p.chance(0.3):
        out = ["0" if dim in dims else dim for dim in range(x.rank)]
    shape = [x.shape[expr] if isinstance(expr, int) else 1 for expr in out]
    count = math.prod(number(x.shape[dim]) for dim in dims)
    body = Body(p)
    kinds = [draw_binary(p, x.element) for _ in range(p.rng.choice([1, 1, 1, 2]))]
    inits = [p.accumulator(shape, x.element) for _ in kinds]
    terms, steps, results = [], [], []
    for index, (kind, init) in enumerate(zip(kinds, inits, strict=True)):
        term = body.mix(reads(ins), numbers(x.shape))
        bound = init.bound + term.bound * (count if kind in ("add", "sub") else 2)
        if kind == "mul":
            signs = body.constant(-1, x.element), body.constant(1, x.element)
            term, bound = body.select(body.greater(term, signs[1]), *signs), init.bound + 1
        terms.append(term)
        steps.append(body.binary(kind, Term(f"%out{index}", x.element, 0, lambda _: 0), term))
        results.append(p.value(shape, x.element, bound))

    def compute(*arrays: Any) -> list[Any]:
        spread_out = [
            spread(array, map_, x.rank) for array, map_ in zip(arrays, maps, strict=False)
        ]
        rows = [number(size) for dim, size in enumerate(x.shape) if dim not in dims]
        return [
            fold(
                kind,
                np.broadcast_to(term.compute(spread_out), numbers(x.shape)),
                dims,
                init.reshape(rows),
            ).reshape(init.shape)
            for kind, term, init in zip(kinds, terms, arrays[len(ins) :], strict=True)
        ]

    text = generic(
        x.rank,
        [*maps, *[out] * len(inits)],
        ins,
        [(init.name, init) for init in inits],
        body.text(*steps),
    )
    p.define(results, text, [*ins, *inits], compute)


def _torch_step(better: Any, value: Any, best: Any) -> tuple[Any, Any]:
    return np.where(np.isnan(value) | better(value, best), value, best), better(value, best)


def _jax_step(better: Any, value: Any, best: Any) -> tuple[Any, Any]:
    keeps = better(best, value) | np.isnan(best)
    return np.where(keeps, best, value), ~(keeps | (best == value))


def _select_step(better: Any, value: Any, best: Any) -> tuple[Any, Any]:
    return np.where(better(value, best), value, best), better(value, best)


def arg_reduction(p: Program) -> None:
    """As torch-mlir, JAX and people spell argmax and argmin, on ties and NaN."""
    x = p.pick_real(least_rank=1)
    element, loop, is_max = x.element, p.rng.randrange(x.rank), p.chance(0.5)
    spelling = p.rng.choice(["torch", "jax", "select", "last"])
    if is_float(element) and p.chance(0.5):
        x = map_alike(
            p,
            [x],
            lambda b, t: b.select(
                b.greater(t[0], b.constant(2, element)), b.constant(math.nan, element), t[0]
            ),
        )
        p.blocks[-1].tensors.remove(x)
    out = [dim for dim in range(x.rank) if dim != loop]
    shape = [x.shape[dim] for dim in out]
    worst = math.inf if is_float(element) else 100
    inits = [
        p.fill(shape, element, p.rng.choice([-worst if is_max else worst] * 3 + [1])),
        p.fill(shape, "i32", 0),
    ]
    compare = "arith.cmpf " if is_float(element) else "arith.cmpi "
    predicate = (
        ("o" if is_float(element) else "s")
        + ("g" if is_max else "l")
        + ("e" if spelling == "last" else "t")
    )
    ins = [x]
    if spelling == "jax":
        ins.append(
            map_elements(p, [], [], x.shape, lambda b, _: b.position(numbers(x.shape), loop))
        )
        body = f"""%better = {compare}{predicate}, %out0, %in0 : {element}
%nan = {compare}{"une" if is_float(element) else "ne"}, %out0, %out0 : {element}
%keeps = arith.ori %better, %nan : i1
%tie = {compare}{"oeq" if is_float(element) else "eq"}, %out0, %in0 : {element}
%earlier = arith.cmpi slt, %out1, %in1 : i32
%both = arith.andi %tie, %earlier : i1
%stays = arith.ori %keeps, %both : i1
%value = arith.select %keeps, %out0, %in0 : {element}
%where = arith.select %stays, %out1, %in1 : i32"""
    else:
        picks = (
            f"{binary_op('max' if is_max else 'min', element)} "
            if spelling == "torch"
            else "arith.select %better, "
        )
        body = f"""%index = linalg.index {loop} : index
%position = arith.index_cast %index : index to i32
%better = {compare}{predicate}, %in0, %out0 : {element}
%value = {picks}%in0, %out0 : {element}
%where = arith.select %better, %position, %out1 : i32"""
    better = [[np.less, np.greater], [np.less_equal, np.greater_equal]][spelling == "last"][is_max]
    step = {"torch": _torch_step, "jax": _jax_step}.get(spelling, _select_step)

    def compute(best: Any, where: Any, array: Any, *_: Any) -> list[Any]:
        for position, row in enumerate(np.moveaxis(array, loop, 0)):
            best, takes = step(better, row, best)
            where = np.where(takes, position, where)
        return [best, where]

    results = [
        p.value(shape, element, x.bound + inits[0].bound),
        p.value(shape, "i32", number(x.shape[loop])),
    ]
    maps = [*[range(x.rank)] * len(ins), out, out]
    text = generic(
        x.rank,
        maps,
        ins,
        [(init.name, init) for init in inits],
        f"{body}\nlinalg.yield %value, %where : {element}, i32",
    )
    p.define(results, text, [*inits, *ins], compute)
    if p.chance(0.5):
        p.retire(results[0])
    else:
        p.blocks[-1].tensors.remove(results[0])


def lookup(p: Program) -> None:
    """An embedding or a gather: the body reads a captured table."""
    table = p.pick(lambda value: value.rank > 0 and 0 not in numbers(value.shape))
    dim = p.rng.randrange(table.rank)
    ids = p.argument(p.shape(p.rng.choice([1, 1, 2])), "i32", 0, number(table.shape[dim]) - 1)
    sizes = [*table.shape[:dim], *ids.shape, *table.shape[dim + 1 :]]

    def build(body: Body, terms: list[Term]) -> Term:
        def index(text: str) -> str:
            return body.term(text, "index", 0, lambda _: 0).name

        at = [
            index(f"linalg.index {loop} : index")
            for loop in range(len(sizes))
            if not dim <= loop < dim + ids.rank
        ]
        at.insert(dim, index("arith.index_cast %in0 : i32 to index"))
        text = f"tensor.extract {table.name}[{', '.join(at)}] : {table.type}"
        return body.mix(
            [body.term(text, table.element, table.bound, lambda xs: xs[0])], numbers(sizes)
        )

    body = Body(p)
    term = build(body, [])
    result = p.value(sizes, term.element, term.bound)
    maps = [range(dim, dim + ids.rank), range(len(sizes))]
    text = generic(
        len(sizes), maps, [ids], [(p.empty(sizes, term.element), result)], body.text(term)
    )
    p.emit(
        result,
        text,
        [table, ids],
        lambda rows, at: np.broadcast_to(term.compute([np.take(rows, at, dim)]), numbers(sizes)),
    )


def factory(p: Program) -> None:
    like = p.pick_real()
    shape, element = like.shape, like.element
    kind = p.rng.choice(["fill", "splat", "constant", "iota"])
    if kind == "iota":
        require(shape)
        map_elements(
            p,
            [],
            [],
            shape,
            lambda b, _: b.cast(b.position(numbers(shape), p.rng.randrange(len(shape))), element),
        )
    elif kind == "constant":
        require(numbers(shape) == shape and 0 < math.prod(numbers(shape)) < 200)
        array = p.draw_array(shape if p.chance(0.7) else (), element)
        text = f"arith.constant dense<{array.tolist()}> : {like.type}"
        p.emit(p.value(shape, element, 3), text, [], lambda: np.broadcast_to(array, numbers(shape)))
    elif kind == "splat":
        dim = p.rng.randrange(like.rank or 1)
        require(shape and not is_float(element))
        size = p.line(f"arith.index_cast {p.dim(like, dim)} : index to {element}", element)
        dynamic = [size for size in shape if not isinstance(size, int)]
        text = f"tensor.splat {size}{f'[{spell(dynamic)}]' if dynamic else ''} : {tensor_type(shape, element)}"
        p.emit(
            p.value(shape, element, number(shape[dim])),
            text,
            [],
            lambda: np.full(numbers(shape), number(shape[dim])),
        )
    else:
        p.blocks[-1].tensors.append(p.fill(shape, element, p.rng.choice([0, 1, 5])))


OPS: dict[Callable[[Program], None], int] = {
    pointwise: 12,
    tensor_arithmetic: 6,
    transpose: 3,
    broadcast: 2,
    reduction: 10,
    arg_reduction: 3,
    lookup: 4,
    factory: 3,
}
