"""A placed weight is packed where it lies. Nothing but the time shows that."""

import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import strew

DEPTH, COLUMNS = 96, 384
TEXT = """
!x = tensor<?x96xT>
!y = tensor<?x384xT>
!w = tensor<SHAPExT>
func.func @multiply(%x: !x, %w: !w) -> !y {
  %y = strew.einsum "mk,ORDER->mn" %x, %w : (!x, !w) -> !y
  return %y : !y
}
func.func @back(%y: !y, %w: !w) -> !x {
  %x = strew.einsum "mn,ORDER->mk" %y, %w : (!y, !w) -> !x
  return %x : !x
}
func.func @double(%w: !w) -> (!w {strew.alias = 0}) {
  %new = arith.addf %w, %w : !w
  return %new : !w
}"""
TYPES = {"f32": np.float32, "bf16": ml_dtypes.bfloat16}


def build(entry, order, element="f32", **options):
    shape = "96x384" if order == "kn" else "384x96"
    text = TEXT.replace("SHAPE", shape).replace("ORDER", order).replace("xT>", f"x{element}>")
    placements = {"w": f"shard({order.index('n')})"}
    return strew.compile(text, entry=entry, mesh={"tp": 2}, placements=placements, **options)


def whole_numbers(*shape, element="f32", seed=0):
    """Their products are exact."""
    return np.random.default_rng(seed).integers(-1, 2, shape).astype(TYPES[element])


def stored(matrix, order):
    return matrix if order == "kn" else matrix.T.copy()


def product(x, w):
    return (x.astype(np.float64) @ w.astype(np.float64)).astype(x.dtype)


@pytest.mark.parametrize("element", TYPES)
@pytest.mark.parametrize("order", ["kn", "nk"])
def test_any_number_of_rows_and_new_values(order, element):
    program = build("multiply", order, element)
    for seed in range(2):
        w = whole_numbers(DEPTH, COLUMNS, element=element, seed=seed)
        program.place({"w": stored(w, order)})
        for rows in 1, 2, 3, 0, 7, 16, 17, 70:
            x = whole_numbers(rows, DEPTH, element=element, seed=rows)
            assert np.array_equal(program(x), product(x, w))
        assert np.array_equal(program.placed["w"], stored(w, order))


@pytest.mark.parametrize("order", ["kn", "nk"])
@pytest.mark.parametrize("use", ["back", "double", "pieces"])
def test_other_uses_see_the_weight_as_it_was_given(order, use):
    program, w, x = build("multiply", order), whole_numbers(DEPTH, COLUMNS), whole_numbers(5, DEPTH)
    program.place({"w": stored(w, order)})
    y = program(x)
    if use == "pieces":
        joined = np.concatenate(program.placed["w"].pieces, order.index("n"))
        assert np.array_equal(joined, stored(w, order))
    else:
        other = build(use, order, context=program.context)
        other.place(program.placed)
        if use == "back":
            assert np.array_equal(other(y), product(y, w.T))
        else:
            w = 2 * w
            assert np.array_equal(other(), stored(w, order))
    assert np.array_equal(program(x), product(x, w))


def test_it_is_packed_once():
    script = """if True:
        from packing_test import *
        program = build("multiply", "nk")
        program.place({"w": whole_numbers(COLUMNS, DEPTH)})
        for rows in 40, 50, 40:
            program(whole_numbers(rows, DEPTH))"""
    path = os.pathsep.join([os.path.dirname(__file__), *sys.path])
    environment = os.environ | {"ONEDNN_VERBOSE": "profile_exec", "PYTHONPATH": path}
    log = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    products = [line for line in log.splitlines() if ",matmul," in line]
    assert len(products) == 2 * 3 and all("BA16a64b" in line for line in products)
    assert log.count(",reorder,") == COLUMNS // 64


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, "-p", "no:cacheprovider", *sys.argv[1:]]))
