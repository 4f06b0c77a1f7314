"""Random attention. A row that sees one key or none gives exact results, as `Program` needs."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from program import (
    Program,
    Value,
    constant_op,
    generic,
    is_float,
    number,
    numbers,
    require,
    spell,
    types,
)

MOST_SCORES = 10**6


def _spread(array: Any, loops: list[int], count: int) -> Any:
    """`array`, whose dimensions follow `loops`, with one dimension for each loop."""
    ordered = np.transpose(array, np.argsort(loops))
    return np.expand_dims(ordered, [loop for loop in range(count) if loop not in loops])


def _attend(p: Program, predicate: str, compare: Callable[[Any, Any], Any]) -> list[Value]:
    """A row sees the keys whose position compares so with a number that is drawn for it."""
    require(not p.setting.has_non_finites)
    q = p.pick(lambda value: is_float(value.element) and value.rank >= 2)
    *rows, features = q.shape
    batch, keys = rows[: p.rng.randrange(len(rows))], p.size()
    sizes = [*rows, keys]
    require(math.prod(numbers(sizes)) <= MOST_SCORES)
    k = p.operand([*batch, keys, features], q.element)
    v = p.operand([*batch, keys, p.size()], q.element)
    wide = "f64" if q.element == "f64" else "f32"
    scale = p.rng.choice([1.0, 0.25, -2.0])
    results = [
        p.value([*rows, v.shape[-1]], q.element, v.bound),
        p.value(rows, wide, 2 * q.bound * k.bound * number(features) + 3),
    ]

    bound_loops = p.rng.sample(range(len(rows)), p.rng.randint(0, len(rows)))
    bound = p.argument([sizes[loop] for loop in bound_loops], "i32", -1, number(keys))
    mask_loops = [*bound_loops, len(rows)]
    mask = p.value([sizes[loop] for loop in mask_loops], "i1", 1)
    body = f"""%index = linalg.index {bound.rank} : index
        %position = arith.index_cast %index : index to i32
        %isSeen = arith.cmpi {predicate}, %position, %in0 : i32
        linalg.yield %isSeen : i1"""
    maps = [range(bound.rank), range(mask.rank)]
    text = generic(mask.rank, maps, [bound], [(p.empty(mask.shape, "i1"), mask)], body)
    p.emit(mask, text, [bound], lambda last: compare(np.arange(number(keys)), last[..., None]))
    inputs, input_loops = [mask], [mask_loops]
    if p.chance(0.3):
        input_loops.append(p.rng.sample(range(len(sizes)), p.rng.randint(0, len(sizes))))
        inputs.append(p.argument([sizes[loop] for loop in input_loops[1]], wide))

    def compute(query: Any, key: Any, value: Any, *given: Any) -> list[Any]:
        sees, *biases = (
            _spread(x, at, len(sizes)) for x, at in zip(given, input_loops, strict=True)
        )
        key, value = (np.expand_dims(x, [*range(len(batch), len(rows) - 1)]) for x in (key, value))
        scores = np.where(sees, scale * query @ key.swapaxes(-1, -2) + sum(biases), -np.inf)
        total = np.logaddexp.reduce(scores, axis=-1, initial=-np.inf)
        return [np.where(sees, np.exp(scores - total[..., None]), 0) @ value, total]

    names = ", ".join(f"d{loop}" for loop in range(len(sizes)))
    at = ", ".join(
        f"affine_map<({names}) -> ({', '.join(f'd{loop}' for loop in loops)})>"
        for loops in input_loops
    )
    has_bias = len(inputs) > 1
    operands = [q, k, v, *inputs]
    text = f"""strew.attention {spell([q, k, v])} scale {scale} with ({spell(inputs)}) at [{at}]
        : ({types(operands)}) -> ({types(results)}) {{
        ^bb0(%score: {wide}, %isSeen: i1{f", %bias: {wide}" * has_bias}):
        {f"%biased = arith.addf %score, %bias : {wide}" * has_bias}
        %hidden = {constant_op(-math.inf, wide)}
        %masked = arith.select %isSeen, {"%biased" if has_bias else "%score"}, %hidden : {wide}
        strew.score %masked : {wide}
        }}"""
    p.define(results, text, operands, compute)
    return results


def attention(p: Program) -> None:
    p.retire(_attend(p, "eq", np.equal)[1])


def soft_attention(p: Program) -> None:
    """Its results are not exact."""
    for result in _attend(p, "sle", np.less_equal):
        p.retire(result)


OPS: dict[Callable[[Program], None], int] = {attention: 4}
