"""Bodies that only resemble a scaling, a copy or an argmax are computed as they are written."""

import numpy as np
import pytest

from test.conversion.harness import draw, generic, tensor
from test.e2e.sharded import check_plans, main, program, reduce


@pytest.mark.parametrize(("op", "constant"), [("divf", "0.0"), ("mulf", "0x7F800000")])
def test_a_partial_sum_is_reduced_before_a_constant_makes_it_infinite(op, constant):
    body = f"""{reduce("s", "x", [1])}
    %scale = arith.constant dense<{constant}> : !y
    %y = arith.{op} %s, %scale : !y"""
    text = program("a = 2", ["x: 2x2xf32 @ shard(1)"], ["y: 2xf32 @ partial(sum)"], body, s="2xf32")
    check_plans(text, [np.float32([[3, -1], [-3, 1]])], [np.inf, -np.inf])


OF_F16_SUMS = {
    "rounded init": (
        """%big = arith.constant 4096.0 : f16
        %more = arith.addf %o0, %big : f16
        %scale = arith.subf %more, %big : f16
        %r = arith.mulf %a, %scale : f16""",
        lambda total, init: total * (init + np.float16(4096) - np.float16(4096)),
    ),
    "bits of the init": (
        """%bits = arith.bitcast %o0 : f16 to i16
        %scale = arith.bitcast %bits : i16 to f16
        %r = arith.mulf %a, %scale : f16""",
        lambda total, init: total * init,
    ),
    "complex": (
        """%z = complex.create %a, %a : complex<f16>
        %negated = complex.neg %z : complex<f16>
        %r = complex.re %negated : complex<f16>""",
        lambda total, init: -total,
    ),
}


@pytest.mark.parametrize("name", OF_F16_SUMS)
def test_only_the_partial_sum_of_f16_is_kept_wide(name):
    lines, compute = OF_F16_SUMS[name]
    row = tensor([64], "f16")
    body = reduce("s", "x", [1]) + generic(
        "%y", "i->i", {"%s": row}, {"%init": row}, lines + "\nlinalg.yield %r : f16"
    )
    arguments = ["x: 64x8xf16 @ shard(1)", "init: 64xf16 @ replicate"]
    text = program("a = 2", arguments, ["y: 64xf16 @ partial(sum)"], body, s="64xf16")
    x, init = (draw(*shape, element="i8").astype(np.float16) for shape in ([64, 8], [64]))
    check_plans(text, [x, init], compute(x.sum(1), init), tolerance=0)


def test_a_product_of_the_second_of_two_inits():
    square = tensor([8, 8])
    body = generic(
        "%both:2", "->ij,ij", {}, {"%a": square, "%b": square}, "linalg.yield %o0, %o1 : f32, f32"
    )
    body += "%y = strew.matmul %both#1, %w : (!b, !w) -> !y\n%z = arith.negf %both#0 : !z"
    arguments = ["a: 8x8xf32", "b: 8x8xf32", "w: 8x8xf32 @ shard(0)"]
    a, b, w = (draw(8, 8, seed=seed) for seed in range(3))
    check_plans(
        program("a = 2", arguments, ["y: 8x8xf32", "z: 8x8xf32"], body), [a, b, w], b @ w, -a
    )


SEARCHES = {
    "the first always wins": (
        """%at = arith.index_cast %i : index to i64
        %first = arith.cmpi eq, %at, %o1 : i64
        %takes = arith.ori %better, %first : i1""",
        -5,
        400,
    ),
    "a narrowed position": (
        """%byte = arith.index_cast %i : index to i8
        %wrapped = arith.index_castui %byte : i8 to index
        %at = arith.index_cast %wrapped : index to i64
        %takes = arith.andi %better, %better : i1""",
        5,
        400 % 256,
    ),
}


@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_that_is_not_an_argmax(name):
    lines, best, position = SEARCHES[name]
    step = f"""%i = linalg.index 0 : index
    %better = arith.cmpf ogt, %a, %o0 : f32
    {lines}
    %value = arith.select %takes, %a, %o0 : f32
    %where = arith.select %takes, %at, %o1 : i64
    linalg.yield %value, %where : f32, i64"""
    inits = {"%zero": tensor([]), "%start": tensor([], "i64")}
    body = "%zero = arith.constant dense<0.0> : !y\n%start = arith.constant dense<0> : !z\n"
    body += generic("%y, %z", "i->,", {"%x": tensor([600])}, inits, step)
    x = np.full(600, -9, np.float32)
    x[400] = best
    text = program("a = 2", ["x: 600xf32 @ shard(0)"], ["y: f32", "z: i64"], body)
    check_plans(text, [x], best, position)


if __name__ == "__main__":
    main(__file__)
