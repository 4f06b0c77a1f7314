"""Grouped products and their gradient against NumPy, with each of their loops divided."""

import numpy as np
import pytest

from test.conversion.harness import RunError, draw, run
from test.e2e.sharded import SLOW_LINKS, check_on, main, program

BODY = """
%y = strew.grouped_matmul %x, %w ends %ends : (!x, !w, !ends) -> !y
%dw = strew.grouped_matmul_grad %x, %dy ends %ends : (!x, !dy, !ends) -> !dw
"""
# The placements of x, w and dy on one axis.
DIVIDED = {
    "groups": ("replicate", "shard(0)", "replicate"),
    "rows": ("shard(0)", "replicate", "shard(0)"),
    "inner": ("shard(1)", "shard(1)", "replicate"),
    "columns": ("replicate", "shard(2)", "shard(1)"),
}


def text(first, second, rows="?", element="f32"):
    x, w, dy = map(", ".join, zip(DIVIDED[first], DIVIDED[second], strict=True))
    arguments = [f"x: {rows}x5x{element} @ {x}", f"w: 4x5x7x{element} @ {w}"]
    arguments += [f"dy: {rows}x7x{element} @ {dy}", "ends: 4xi32 @ replicate, replicate"]
    return program(
        "a = 2, b = 3", arguments, [f"y: {rows}x7x{element}", f"dw: 4x5x7x{element}"], BODY
    )


def inputs(ends, rows, element="f32"):
    shapes = (rows, 5), (4, 5, 7), (rows, 7)
    return [*(draw(*shape, element=element) for shape in shapes), np.array(ends, np.int32)]


@pytest.mark.parametrize(
    ("first", "second", "declared", "element"),
    [
        ("groups", "rows", "?", "f32"),
        ("rows", "rows", 13, "f32"),
        ("groups", "groups", 13, "f16"),
        ("inner", "columns", "?", "bf16"),
        ("rows", "inner", "?", "f64"),
    ],
)
@pytest.mark.parametrize("ends", [[3, 3, 10, 13], [0, 1, 2, 2]])
def test_results(first, second, declared, element, ends):
    given = inputs(ends, 13 if declared != "?" else ends[-1], element)
    x, w, dy = (each.astype(float) for each in given[:3])
    y, dw = np.zeros_like(dy), np.zeros_like(w)
    for group, run_of in enumerate(map(slice, [0, *ends], ends)):
        y[run_of], dw[group] = x[run_of] @ w[group], x[run_of].T @ dy[run_of]
    tolerance = {"bf16": 2e-2, "f16": 2e-3}.get(element, 1e-5)
    check_on(SLOW_LINKS, text(first, second, declared, element), given, y, dw, tolerance=tolerance)


@pytest.mark.parametrize("ends", [[3, 2, 4, 5], [-1, 2, 4, 5], [1, 2, 4, 7]])
def test_ends_out_of_order_fail_the_call(ends):
    with pytest.raises(RunError, match="ends of a grouped product"):
        run(text("groups", "rows"), inputs(ends, 6), results=2)


if __name__ == "__main__":
    main(__file__)
