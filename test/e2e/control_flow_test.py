"""Shardings flow through loops, branches and calls."""

import numpy as np
import pytest

from test.conversion.harness import draw
from test.e2e.sharded import check_plans, kinds, main, program, traffic

BOUNDS = "%zero = arith.constant 0 : index\n%one = arith.constant 1 : index\n"


@pytest.mark.parametrize("steps", [0, 5])
def test_an_invariant_gather_leaves_the_loop(steps):
    body = (
        BOUNDS
        + """%y = scf.for %i = %zero to %n step %one iter_args(%h = %x) -> !x {
      %p = strew.matmul %h, %w : (!x, !w) -> !x
      %t = math.tanh %p : !x
      scf.yield %t : !x
    }"""
    )
    arguments = ["x: 64x8xf32 @ shard(0)", "w: 8x8xf32 @ shard(0)", "n: index"]
    text = program("dp = 4", arguments, ["y: 64x8xf32 @ shard(0)"], body)
    x, w = draw(64, 8), draw(8, 8) / 3
    y = x
    for _ in range(steps):
        y = np.tanh(y @ w)
    assert traffic(check_plans(text, [x, w, np.int64(steps)], y)) == [("all_gather", 4, 256)]


def test_a_sum_over_iterations_is_reduced_once():
    body = (
        BOUNDS
        + """%six = arith.constant 6 : index
    %y = scf.for %i = %zero to %six step %one iter_args(%sum = %start) -> !y {
      %batch = tensor.extract_slice %x[%i, 0, 0] [1, 64, 3] [1, 1, 1] : !x to !batch
      %gram = strew.einsum "bi,bj->ij" %batch, %batch : (!batch, !batch) -> !y
      %next = arith.addf %sum, %gram : !y
      scf.yield %next : !y
    }"""
    )
    arguments = ["x: 6x64x3xf32 @ shard(1)", "start: 3x3xf32 @ replicate"]
    text = program("dp = 4", arguments, ["y: 3x3xf32 @ replicate"], body, batch="64x3xf32")
    x, start = draw(6, 64, 3), draw(3, 3)
    done = check_plans(text, [x, start], start + np.einsum("sbi,sbj->ij", x, x))
    assert traffic(done) == [("all_reduce", 4, 36)]


def test_a_while_loop_whose_condition_spans_the_ranks():
    body = """%limit = arith.constant 100.0 : f32
    %y = scf.while (%h = %x) : (!x) -> !x {
      %squares = strew.einsum "i,i->" %h, %h : (!x, !x) -> tensor<f32>
      %norm = tensor.extract %squares[] : tensor<f32>
      %is_small = arith.cmpf olt, %norm, %limit : f32
      scf.condition(%is_small) %h : !x
    } do {
    ^bb0(%h: !x):
      %doubled = arith.addf %h, %h : !x
      scf.yield %doubled : !x
    }"""
    text = program("dp = 4", ["x: 3000xf32 @ shard(0)"], ["y: 3000xf32 @ shard(0)"], body)
    # On their own pieces, all ranks but the last would loop for ever.
    x = np.float32([0] * 2999 + [3])
    assert traffic(check_plans(text, [x], 4 * x)) == [("all_reduce", 4, 4)] * 3


@pytest.mark.parametrize("flag", [0, 1])
def test_only_the_branch_that_is_taken_communicates(flag):
    body = (
        BOUNDS
        + """%is_set = arith.cmpi eq, %flag, %one : index
    %y = scf.if %is_set -> !x {
      %t = linalg.transpose ins(%x : !x) outs(%x : !x) permutation = [1, 0]
      scf.yield %t : !x
    } else {
      %n = arith.negf %x : !x
      scf.yield %n : !x
    }"""
    )
    text = program(
        "dp = 4", ["x: 8x8xf32 @ shard(0)", "flag: index"], ["y: 8x8xf32 @ shard(0)"], body
    )
    x = draw(8, 8)
    done = check_plans(text, [x, np.int64(flag)], x.T if flag else -x)
    assert len(kinds(done)) == flag


def test_each_call_has_shardings_of_its_own():
    text = program(
        "dp = 4",
        ["a: 6x7xf32 @ shard(0)", "b: 6x7xf32 @ shard(1)"],
        ["y: 6x7xf32 @ shard(0)", "z: 6x7xf32 @ shard(1)"],
        "%y = call @square(%a) : (!a) -> !a\n%z = call @square(%b) : (!a) -> !a",
    )
    text += """func.func private @square(%x: !a) -> !a {
      %y = arith.mulf %x, %x : !a
      return %y : !a
    }"""
    a, b = draw(6, 7), draw(6, 7, seed=1)
    assert not kinds(check_plans(text, [a, b], a * a, b * b))


if __name__ == "__main__":
    main(__file__)
