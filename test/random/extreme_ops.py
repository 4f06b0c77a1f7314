"""Random ops on a sum whose pieces are harmless only as long as ranks add them up first.

The sum is a small whole number, often zero, of pieces that are not. Scaling the pieces instead
makes them overflow, underflow, swallow what is added later, or lose the sign of a zero.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from loop_ops import map_alike, reads, reduce_along
from program import Program, Shape, Value, generic, number, numbers, require
from scalars import Body, Term

FLOAT_OPS: dict[str, Any] = {
    "addf": np.add,
    "subf": np.subtract,
    "mulf": np.multiply,
    "divf": np.divide,
}
# After each of these, adding small whole numbers gives the same in any order.
SCALES = [0.5, -0.5, -1, 0, -0.0, 2.0**60, -(2.0**60), 2.0**127, math.inf, -math.inf]

Step = Callable[[Body, list[Term]], Term]


def _apply(body: Body, op: str, a: Term, b: Term) -> Term:
    """Rounds as f32 does."""
    return body.term(
        f"arith.{op} {a.name}, {b.name} : f32",
        "f32",
        0,
        lambda xs: FLOAT_OPS[op](np.float32(a.compute(xs)), np.float32(b.compute(xs))),
    )


def _constant(body: Body, constant: float) -> Term:
    bits = np.float32(constant).view(np.uint32)
    return body.term(f"arith.constant 0x{bits:08X} : f32", "f32", 0, lambda _: constant)


def _argument(p: Program, shape: Shape, choices: list[float], placement: str = "") -> Value:
    """Only the ops here use it. `placement` is for the mesh's largest axis."""
    value = p.argument(shape, "f32")
    p.blocks[0].tensors.remove(value)
    p.inputs[value] = np.random.default_rng(p.rng.getrandbits(32)).choice(
        np.array(choices, float), numbers(shape)
    )[...]
    if placement:
        mesh = p.setting.mesh
        placements = ["replicate"] * len(mesh)
        placements[mesh.index(max(mesh))] = placement
        p.attributes[value] = [
            f"strew.sharding = #strew.sharding<@mesh, [{', '.join(placements)}]>"
        ]
    return value


def _looked_up(p: Program, table: Value, step: Step) -> Value:
    """Rows of a table, with `step` in the same body."""
    ids = p.argument([p.rng.randint(1, 6)], "i32", 0, number(table.shape[0]) - 1)
    body = Body(p)
    row = body.term("arith.index_cast %in0 : i32 to index", "index", 0, lambda _: 0)
    column = body.term("linalg.index 1 : index", "index", 0, lambda _: 0)
    text = f"tensor.extract {table.name}[{row.name}, {column.name}] : {table.type}"
    term = step(body, [body.term(text, "f32", 0, lambda xs: xs[0])])
    result = p.value([ids.shape[0], table.shape[1]], "f32", 0)
    init = p.empty(result.shape, "f32")
    text = generic(2, [[0], [0, 1]], [ids], [(init, result)], body.text(term))
    return p.emit(result, text, [table, ids], lambda rows, at: term.compute([rows[at]]))


def _summed(p: Program, shape: Shape) -> Value:
    terms = _argument(p, (p.rng.randint(2, 9), *shape), [-3, -1, -0.0, 0, 1, 2], "shard(0)")
    return reduce_along(p, terms, [0], "add", p.fill(shape, "f32", p.rng.choice([0, 0, -0.0])))


def _negate(body: Body, terms: list[Term]) -> Term:
    x = terms[0]
    return body.term(f"arith.negf {x.name} : f32", "f32", 0, lambda xs: -x.compute(xs))


def _shift(p: Program, x: Value) -> Value:
    """Adds or subtracts something small, as in the `1 - allowed` of a mask."""
    op, order = p.rng.choice([("addf", 1), ("subf", 1), ("subf", -1), ("subf", -1)])
    choices = [1, 0, -0.0]
    if p.chance(0.5):
        other = _argument(p, x.shape, choices)
        return map_alike(p, [x, other], lambda b, t: _apply(b, op, *t[::order]))
    constant = p.rng.choice(choices)
    return map_alike(p, [x], lambda b, t: _apply(b, op, *[t[0], _constant(b, constant)][::order]))


def _draw_scaling(p: Program) -> Step:
    if p.chance(0.2):
        return _negate
    factors = [2.0**-100, 2.0**-50, 2.0**100, 2.0**50] if p.chance(0.15) else [p.rng.choice(SCALES)]
    divides = p.chance(0.3)

    def scale(body: Body, terms: list[Term]) -> Term:
        term = terms[0]
        for factor in factors:
            constant = _constant(body, 1 / np.float64(factor) if divides else factor)
            term = _apply(body, "divf" if divides else "mulf", term, constant)
        return term

    return scale


def _scale(p: Program, x: Value) -> Value:
    kind = p.rng.choice(["constant", "constant", "tensor", "product"])
    if kind == "constant":
        return map_alike(p, [x], _draw_scaling(p))
    if kind == "tensor":
        return map_alike(p, [x, _argument(p, x.shape, SCALES)], lambda b, t: _apply(b, "mulf", *t))
    # Over one term, so that the order of the product's own sum does not matter.
    letters = "ab"[: x.rank]
    ins = [x, _argument(p, (1,), [2.0**60, 2.0**127, math.inf])]
    body = Body(p)
    term = _apply(body, "addf", _apply(body, "mulf", *reads(ins)), _constant(body, 0))
    result = p.value(x.shape, "f32", 0)
    text = f'strew.einsum "{letters},k->{letters}" {x.name}, {ins[1].name} : ({x.type}, {ins[1].type}) -> {x.type}'
    return p.emit(result, text, ins, lambda *arrays: term.compute(arrays))


def scaled_sum(p: Program) -> None:
    require(len(p.blocks) == 1)
    known = set(p.visible())
    try:
        with np.errstate(divide="ignore"):
            p.finals.append(_draw_scaled_sum(p))
    finally:
        p.blocks[0].tensors[:] = [value for value in p.visible() if value in known]


def _draw_scaled_sum(p: Program) -> Value:
    shape = (p.rng.randint(4, 24),)
    source = p.rng.choice(["sum", "sum", "table", "argument"])
    is_scaled = source == "table" and p.chance(0.5)
    if source == "table":
        table = _argument(p, (40, *shape), [1, 1, 0, -0.0], "shard(0)")
        x = _looked_up(p, table, _draw_scaling(p) if is_scaled else lambda _, terms: terms[0])
    elif source == "argument":
        x = _argument(p, shape, [-1, 0, -0.0, 1], "partial(sum)")
    else:
        x = _summed(p, shape)
    if not is_scaled:
        x = _shift(p, x) if p.chance(0.6) else x
        x = _scale(p, x) if p.chance(0.8) else x
    if p.chance(0.6):
        return map_alike(p, [x, _summed(p, x.shape)], lambda b, t: _apply(b, "addf", *t))
    # Asking for a partial sum here rewards the plan that reduces last.
    placements = ", ".join(["partial(sum)"] * len(p.setting.mesh))
    text = f"strew.redistribute {x.name} to <@mesh, [{placements}]> : {x.type}"
    x = p.emit(p.value(x.shape, "f32", 0), text, [x], lambda array: array)
    return map_alike(p, [x], lambda b, t: _apply(b, "divf", _constant(b, 1), t[0]))


OPS: dict[Callable[[Program], None], int] = {scaled_sum: 8}
