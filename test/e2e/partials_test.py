"""Partial sums are reduced where that is cheapest."""

import re

import numpy as np
import pytest

from test.conversion.harness import draw
from test.e2e.sharded import check_plans, main, program, reduce, traffic

A, B = draw(8, 256), draw(256, 8)
P = A @ B


def sent(results, body, *wanted):
    """The collectives of a program that goes on from %p and %q, which are 8x8 partial sums."""
    products = """%p = strew.matmul %a, %b : (!a, !b) -> !p
    %q = strew.einsum "ik,jk->ij" %a, %a : (!a, !a) -> !p
    """
    arguments = ["a: 8x256xf32 @ shard(1)", "b: 256x8xf32 @ shard(0)"]
    text = program("tp = 4", arguments, results, products + body, p="8x8xf32")
    return traffic(check_plans(text, [A, B], *wanted))


def test_after_a_sum_and_a_scaling():
    body = """%half = arith.constant dense<0.5> : !p
    %scaled = arith.mulf %p, %half : !p
    %y = arith.subf %scaled, %q : !p"""
    assert sent(["y: 8x8xf32 @ replicate"], body, P / 2 - A @ A.T) == [("all_reduce", 4, 256)]


def test_after_a_slice():
    body = "%y = tensor.extract_slice %p[3, 0] [1, 8] [1, 1] : !p to !y"
    assert sent(["y: 8xf32 @ replicate"], body, P[3]) == [("all_reduce", 4, 32)]


def test_after_a_reduction():
    assert sent(["y: f32 @ replicate"], reduce("y", "p", [0, 1]), P.sum()) == [("all_reduce", 4, 4)]


def test_after_a_cat_and_a_view():
    body = """%both = strew.cat %p, %q dim = 1 : (!p, !p) -> tensor<8x16xf32>
    %y = strew.view %both : (tensor<8x16xf32>) -> !y"""
    wanted = np.hstack([P, A @ A.T]).ravel()
    assert sent(["y: 128xf32 @ replicate"], body, wanted) == [("all_reduce", 4, 512)]


def test_once_for_all_users():
    results = ["y: 8x8xf32 @ replicate", "z: 8x8xf32 @ replicate"]
    body = "%y = math.absf %p : !p\n%z = arith.mulf %p, %p : !p"
    assert sent(results, body, abs(P), P * P) == [("all_reduce", 4, 256)]


@pytest.mark.parametrize("dim", [0, 1])
def test_as_a_reduce_scatter_where_a_shard_will_do(dim):
    results = [f"y: 8x8xf32 @ shard({dim})"]
    assert sent(results, "%y = math.absf %p : !p", abs(P)) == [("reduce_scatter", 4, 256)]


def test_never_for_a_result_that_is_partial():
    assert sent(["y: 8x8xf32 @ partial(sum)"], "%y = arith.addf %p, %q : !p", P + A @ A.T) == []


def test_after_a_mean():
    body = reduce("total", "p", [0]).replace("!total", "!y")
    body += """%count = arith.constant dense<7.0> : !y
    %y = arith.divf %total, %count : !y"""
    assert sent(["y: 8xf32 @ partial(sum)"], body, P.sum(0) / 7) == []


@pytest.mark.parametrize(
    ("op", "wanted"),
    [
        ("arith.negf %p FLAGS(nsz) : !p", -P),
        ("arith.mulf %p, %big FLAGS(reassoc) : !p", P * 1000),
        ("arith.divf %p, %whole FLAGS(fast) : !p", P / np.exp(np.float32(2))),
        (
            "strew.matmul %p, %whole {fastmath = #arith.FLAGS(reassoc)} : (!p, !p) -> !p",
            P @ np.full((8, 8), np.exp(np.float32(2))),
        ),
    ],
)
def test_after_anything_linear_only_if_fastmath_allows_it(op, wanted):
    def collectives(flags):
        body = """%big = arith.constant dense<1000.0> : !p
        %two = arith.constant dense<2.0> : !p
        %whole = math.exp %two : !p
        %y = """ + re.sub(r"FLAGS\((\w+)\)", flags, op)
        return sent(["y: 8x8xf32 @ partial(sum)"], body, wanted)

    assert not collectives(r"fastmath<\1>")
    assert collectives("fastmath<contract>")


def test_after_any_integer_arithmetic():
    body = reduce("s", "x", [0], "addi", "0").replace("!s", "!y")
    body += "%t = arith.muli %s, %k overflow<nsw> : !y\n%y = arith.subi %k, %t : !y"
    arguments = ["x: 2x8xi32 @ shard(0)", "k: 8xi32 @ replicate"]
    text = program("tp = 2", arguments, ["y: 8xi32 @ partial(sum)"], body)
    x, k = np.int32([[2**30] * 8, np.arange(8) - 2**30]), np.arange(8, dtype=np.int32) * 1001
    assert traffic(check_plans(text, [x, k], k - x.sum(0) * k, tolerance=0)) == []


if __name__ == "__main__":
    main(__file__)
