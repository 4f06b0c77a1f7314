"""A partial value is reduced before any op that would go wrong on its pieces."""

import numpy as np
import pytest

from test.conversion.harness import generic, tensor
from test.e2e.sharded import SLOW_LINKS, check_on, main, program, reduce

INF, NAN = np.inf, np.nan
ROW = tensor([4])


def constant(name, number):
    return f"%{name} = arith.constant dense<0x{np.float32(number).view(np.uint32):08X}> : !y\n"


def check_exactly(text, inputs, wanted):
    """Under the plan that reduces last, and down to the signs of zeros."""
    got = check_on(SLOW_LINKS, text, inputs, wanted, tolerance=0).results[0]
    for part in (np.real, np.imag):
        is_zero = part(wanted) == 0
        assert np.array_equal(np.signbit(part(got))[is_zero], np.signbit(part(wanted))[is_zero])


# The two pieces of %s, the whole %w, the ops that give %y, and the same in NumPy.
CASES = {
    "a mask": (
        [0, 1],
        3,
        constant("one", 1) + constant("low", -1e9) + "%hidden = arith.subf %one, %s : !y\n"
        "%mask = arith.mulf %hidden, %low : !y\n%y = arith.addf %mask, %w : !y",
        lambda s, w: (1 - s) * -1e9 + w,
    ),
    "a large offset": (
        [0, 1e9],
        3,
        constant("low", -1e9) + "%t = arith.addf %s, %low : !y\n%y = arith.addf %t, %w : !y",
        lambda s, w: s - 1e9 + w,
    ),
    "an offset that is given at run time": (
        [0, 1e9],
        1e9,
        constant("three", 3) + "%t = arith.subf %s, %w : !y\n%y = arith.addf %t, %three : !y",
        lambda s, w: s - w + 3,
    ),
    "a constant mask": (
        [0, 1e9],
        3,
        "%mask = arith.constant dense<[-1.0e9, 0.0, 0.0, -1.0e9]> : !y\n"
        "%t = arith.addf %s, %mask : !y\n%y = arith.addf %t, %w : !y",
        lambda s, w: s + np.float32([-1e9, 0, 0, -1e9]) + w,
    ),
    "rounding by a constant": (
        [0.25, 0.5],
        0,
        constant("big", 2**23) + "%t = arith.addf %s, %big : !y\n%y = arith.subf %t, %big : !y",
        lambda s, w: np.rint(s),
    ),
    "a constant that overflows": (
        [1e9, -1e9],
        0,
        constant("big", 1e30) + "%y = arith.mulf %big, %s : !y",
        lambda s, w: s * 1e30,
    ),
    "a constant that underflows": (
        [0.5, 0.5],
        0,
        constant("tiny", 2**-149) + "%y = arith.mulf %s, %tiny : !y",
        lambda s, w: s * np.float32(2**-149),
    ),
    "a tiny divisor": ([1e9, -1e9], 1e-30, "%y = arith.divf %s, %w : !y", np.divide),
    "a divisor of zero": ([3, -1], 0, "%y = arith.divf %s, %w : !y", np.divide),
    "an infinite factor": ([3, -1], INF, "%y = arith.mulf %s, %w : !y", np.multiply),
    "a factor of zero": (
        [1, -3],
        0,
        constant("zero", 0) + "%y = arith.mulf %s, %zero : !y",
        lambda s, w: s * 0,
    ),
    "an einsum": (
        [1e9, -1e9],
        1e30,
        '%y = strew.einsum "i,j->i" %s, %w : (!y, !y) -> !y',
        lambda s, w: (s[:, None] * w).sum(1),
    ),
    "a linalg product": (
        [3, -1],
        INF,
        constant("zero", 0)
        + generic(
            "%y",
            "i,j->i",
            {"%s": ROW, "%w": ROW},
            {"%zero": ROW},
            "%p = arith.mulf %a, %b : f32\n%r = arith.addf %o0, %p : f32\nlinalg.yield %r : f32",
        ),
        lambda s, w: (s[:, None] * w).sum(1),
    ),
    "a negation": ([1, -1], 0, "%y = arith.negf %s : !y", lambda s, w: -s),
    "a negative factor": (
        [1, -1],
        0,
        constant("half", -0.5) + "%y = arith.mulf %s, %half : !y",
        lambda s, w: s * -0.5,
    ),
    "subtracting it from -0": ([1, -1], -0.0, "%y = arith.subf %w, %s : !y", lambda s, w: w - s),
    "subtracting +0": ([-0.0, -0.0], 0, "%y = arith.subf %s, %w : !y", np.subtract),
    "adding a constant -0": (
        [-0.0, -0.0],
        0,
        constant("zero", -0.0) + "%y = arith.addf %s, %zero : !y",
        lambda s, w: s,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_an_op_on_a_partial_sum(name):
    pieces, whole, ops, compute = CASES[name]
    body = reduce("s", "x", [0], init="-0.0").replace("!s", "!y") + ops
    arguments = ["x: 2x4xf32 @ shard(0)", "w: 4xf32 @ replicate"]
    text = program("tp = 2", arguments, ["y: 4xf32 @ partial(sum)"], body)
    x, w = np.float32([[piece] * 4 for piece in pieces]), np.full(4, whole, np.float32)
    with np.errstate(divide="ignore"):
        check_exactly(text, [x, w], compute(x[0] + x[1], w))


def test_a_factor_of_a_partial_product():
    body = reduce("s", "x", [0], "mulf", "1.0").replace("!s", "!y") + "%y = arith.mulf %s, %w : !y"
    arguments = ["x: 2x4xf32 @ shard(0)", "w: 4xf32 @ replicate"]
    text = program("tp = 2", arguments, ["y: 4xf32 @ partial(prod)"], body)
    w = np.full(4, 2.0**100, np.float32)
    check_exactly(text, [np.stack([w, 1 / w]), w], w)


def test_a_complex_number_that_is_made_partial_keeps_its_zeros():
    body = "%p = strew.redistribute %x to <@mesh, [partial(sum)]> : !x\n%y = strew.barrier %p : !x"
    text = program("tp = 2", ["x: 2xcomplex<f32> @ replicate"], ["y: 2xcomplex<f32>"], body)
    x = np.complex64([complex(-0.0, -0.0), complex(0, -0.0)])
    check_exactly(text, [x], x)


@pytest.mark.parametrize("sums", [False, True])
def test_a_lookup_computes_on_the_rank_that_holds_the_row(sums):
    step = """%row = arith.index_cast %a : i64 to index
    %allowed = tensor.extract %table[%row] : !table
    %one = arith.constant 1.0 : f32
    %hidden = arith.subf %one, %allowed : f32
    %mask = arith.mulf %hidden, %b : f32
    """
    step += "%r = arith.addf %o0, %mask : f32" if sums else "%r = arith.negf %mask : f32"
    body = constant("init", 5) + generic(
        "%y",
        "ij,i->i" if sums else "i0,i->i",
        {"%ids": tensor([4, 2], "i64"), "%w": ROW},
        {"%init": ROW},
        step + "\nlinalg.yield %r : f32",
    )
    arguments = ["table: 64xf32 @ shard(0)", "ids: 4x2xi64 @ replicate", "w: 4xf32 @ replicate"]
    text = program("tp = 4", arguments, ["y: 4xf32 @ partial(sum)"], body)
    table, ids = np.float32(np.arange(64) % 2), np.int64([[63, 1], [40, 20], [17, 33], [2, 3]])
    w = np.float32([-1e9, INF, 3e38, 2])
    masks = (1 - table[ids]) * w[:, None]
    inputs, wanted = [table, ids, w], 5 + masks.sum(1) if sums else -masks[:, 0]
    check_exactly(text, inputs, wanted)
    assert not check_on(SLOW_LINKS, text, inputs, wanted).statistics["collectives"]


@pytest.mark.parametrize("operand", [0, 1])
@pytest.mark.parametrize("is_einsum", [False, True])
def test_a_saved_plan_that_scales_the_pieces(operand, is_einsum):
    """The other axis keeps its role."""
    partial, whole = (
        f"#strew.sharding<@mesh, [shard(0), {each}]>" for each in ("partial(sum)", "replicate")
    )
    order = -1 if operand else 1
    record = (
        f"{{strew.operand_shardings = [{', '.join([partial, whole][::order])}],"
        f" strew.result_shardings = [{partial}]}}"
    )
    first, second = ["%s", "%w"][::order]
    op = f'%y = strew.einsum "i,i->i" {first}, {second} {record} : (!y, !y) -> !y'
    if not is_einsum:
        op = f"%y = linalg.mul {record} ins({first}, {second} : !y, !y) outs(%w : !y) -> !y"
        op = op.replace("], strew.result", f", {whole}], strew.result")
    arguments = ["x: 2x4xf32 @ shard(1), shard(0)", "w: 4xf32 @ shard(0), replicate"]
    body = reduce("s", "x", [0]).replace("!s", "!y") + op
    text = program("dp = 2, tp = 2", arguments, ["y: 4xf32 @ shard(0), replicate"], body)
    x, w = np.float32([[3] * 4, [-1] * 4]), np.float32([INF, -INF, NAN, 2])
    done = check_on(SLOW_LINKS, text, [x, w], 2 * w, tolerance=0)
    assert {tuple(each["axes"]) for each in done.statistics["collectives"]} == {("tp",)}


if __name__ == "__main__":
    main(__file__)
