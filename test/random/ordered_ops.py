"""Random scans, sorts and top-k. Elements are small whole numbers, so there are many ties."""

from collections.abc import Callable
from typing import Any

import numpy as np
from program import COMPLEX, REALS, Program, Value, is_float, number, spell, types


def _pick_rows(p: Program, elements: list[str]) -> tuple[Value, int]:
    x = p.pick(lambda value: value.element in elements and value.rank > 0)
    return x, p.rng.randrange(x.rank)


def _draw_words(p: Program, x: Value, backwards: str) -> list[str]:
    is_unsigned = not is_float(x.element) and p.chance(0.3)
    return [backwards] * p.chance(0.5) + ["unsigned"] * is_unsigned


def _ranks(array: Any, words: list[str]) -> Any:
    """Each element's place among the distinct ones, with NaN last."""
    if "unsigned" in words:
        array = array.view(f"u{array.itemsize}")
    return np.unique(array, return_inverse=True)[1].reshape(array.shape)


def _order(array: Any, dim: int, words: list[str], descends: bool) -> Any:
    return np.argsort(_ranks(array, words) * (-1 if descends else 1), dim, kind="stable")


def running_total(p: Program) -> None:
    x, dim = _pick_rows(p, [*REALS, COMPLEX])
    size, reverse = number(x.shape[dim]), p.chance(0.5)
    is_product = not is_float(x.element) and x.element != COMPLEX and p.chance(0.3)
    combine = np.multiply if is_product else np.add
    result = p.value(x.shape, x.element, 1e30 if is_product else size * x.bound)

    def compute(array: Any) -> Any:
        flipped = (dim,) * reverse
        return np.flip(combine.accumulate(np.flip(array, flipped), dim, array.dtype), flipped)

    kind = "prod" if is_product else "sum"
    text = f"strew.scan {kind} {x.name} dim {dim} {'reverse' * reverse} : {x.type}"
    p.emit(result, text, [x], compute)


def running_extremum(p: Program) -> None:
    x, dim = _pick_rows(p, [*REALS, "i1"])
    kind, words = p.rng.choice(["max", "min"]), _draw_words(p, x, "reverse")
    results = [p.value(x.shape, x.element, x.bound)]
    if p.chance(0.6):
        results.append(p.value(x.shape, p.rng.choice(["i32", "i64"]), number(x.shape[dim])))

    def compute(array: Any) -> list[Any]:
        merit = _ranks(array, words) * (1 if kind == "max" else -1)
        merit = np.moveaxis(np.where(array != array, array.size, merit), dim, 0)
        where = np.zeros(merit.shape, np.int64)
        best, place = np.full(merit.shape[1:], -array.size), 0
        for step in range(len(merit))[:: -1 if "reverse" in words else 1]:
            place = where[step] = np.where(merit[step] >= best, step, place)
            best = np.maximum(best, merit[step])
        where = np.moveaxis(where, 0, dim)
        return [np.take_along_axis(array, where, dim), where][: len(results)]

    text = f"strew.scan {kind} {x.name} dim {dim} {' '.join(words)} : {types(results)}"
    p.define(results, text, [x], compute)


def sort(p: Program) -> None:
    x, dim = _pick_rows(p, [*REALS, "i1"])
    ins = [x, *(p.operand(x.shape, p.rng.choice(REALS)) for _ in range(p.rng.randint(0, 2)))]
    words = _draw_words(p, x, "descending")
    results = [p.value(x.shape, each.element, each.bound) for each in ins]

    def compute(*arrays: Any) -> list[Any]:
        order = _order(arrays[0], dim, words, "descending" in words)
        return [np.take_along_axis(array, order, dim) for array in arrays]

    text = f"strew.sort {spell(ins)} dim {dim} {' '.join(words)} : {types(ins)}"
    p.define(results, text, ins, compute)


def top_k(p: Program) -> None:
    x, dim = _pick_rows(p, [*REALS, "i1"])
    size, words = number(x.shape[dim]), _draw_words(p, x, "smallest")
    k = min(size, p.rng.choice([1, 2, 3, 5, 20]))
    shape = [*x.shape[:dim], k, *x.shape[dim + 1 :]]
    results = [
        p.value(shape, x.element, x.bound),
        p.value(shape, p.rng.choice(["i32", "i64"]), size),
    ]

    def compute(array: Any) -> list[Any]:
        where = _order(array, dim, words, "smallest" not in words).take(np.arange(k), dim)
        return [np.take_along_axis(array, where, dim), where]

    text = f"strew.top_k {x.name} dim {dim} {' '.join(words)} : {x.type} -> {types(results)}"
    p.define(results, text, [x], compute)


OPS: dict[Callable[[Program], None], int] = {
    running_total: 2,
    running_extremum: 1,
    sort: 1,
    top_k: 2,
}
