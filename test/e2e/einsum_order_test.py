"""A product of three or more tensors is contracted in pairs, in a cheap order."""

import numpy as np
import pytest

from test.conversion.harness import RunError, check, draw, generic, run, tensor
from test.e2e.sharded import main, program


def einsum(equation, sizes, element="f32", result=None, dynamic=""):
    """The program, on two ranks, and inputs for it."""
    left, output = equation.split("->")
    terms = left.split(",")

    def spell(term, element):
        return tensor(["?" if each in dynamic else sizes[each] for each in term], element)[7:-1]

    arguments = [f"x{n}: {spell(term, element)}" for n, term in enumerate(terms)]
    arguments[0] += " @ shard(0)"
    names = [f"x{n}" for n in range(len(terms))]
    body = f"""%y = strew.einsum "{equation}" {", ".join("%" + name for name in names)}
        : ({", ".join("!" + name for name in names)}) -> !y"""
    inputs = [
        draw(*(sizes[each] for each in term), element=element, seed=n)
        for n, term in enumerate(terms)
    ]
    return program("dp = 2", arguments, [f"y: {spell(output, result or element)}"], body), inputs


def exactly(equation, inputs):
    return np.einsum(equation, *(each.astype(np.float64) for each in inputs), optimize=True)


def flops(done):
    return done.statistics["matmul_flops"]


SIZES = {"a": 12, "b": 20, "c": 6, "d": 16, "e": 10, "f": 2}
CHAIN = "abcdefghijklmno"


@pytest.mark.parametrize(
    ("equation", "sizes", "dynamic", "products"),
    [
        ("ab,bc,cd->ad", SIZES, "", 12 * 20 * 6 + 12 * 6 * 16),
        ("ab,bd,d->a", SIZES, "abd", 20 * 16 + 12 * 20),
        # With few rows, multiplying the matrices first would be far dearer.
        ("ab,bc,cd->ad", {"a": 2, "b": 64, "c": 64, "d": 64}, "a", 2 * 2 * 64 * 64),
        ("ab,cd,bc,de->ea", SIZES, "", 12 * 20 * 6 + 6 * 16 * 10 + 12 * 6 * 10),
        ("fab,fbb,fbc,ce->fa", SIZES, "", 2 * 20 * 6 + 2 * 12 * 20),
        (
            ",".join(CHAIN[n : n + 2] for n in range(14)) + "->ao",
            dict.fromkeys(CHAIN, 4),
            "",
            13 * 4**3,
        ),
    ],
)
def test_orders(equation, sizes, dynamic, products):
    text, inputs = einsum(equation, sizes, dynamic=dynamic)
    done = check(text, inputs, exactly(equation, inputs))
    # At worst a rank does all the work.
    assert 0 < flops(done) <= 2 * products


def test_what_lies_between_the_pairs_is_wide():
    """The first product is beyond f16, and the second brings it back."""
    text, _ = einsum("ab,bc,cd->ad", {"a": 4, "b": 32, "c": 8, "d": 32}, "f16")
    inputs = [
        np.full(*each, np.float16) for each in [((4, 32), 64), ((32, 8), 64), ((8, 32), 2**-10)]
    ]
    check(text, inputs, np.full((4, 32), 1024))


@pytest.mark.parametrize(("element", "result"), [("i8", "i32"), ("bf16", "f32")])
def test_narrow_operands(element, result):
    text, inputs = einsum("ab,bc,cd->ad", SIZES, element, result)
    check(text, inputs, exactly("ab,bc,cd->ad", inputs))


def test_a_generic_that_is_such_a_product():
    ins = {"%x": "tensor<12x20xf32>", "%v": "tensor<20x6xf32>", "%w": "tensor<6x?xf32>"}
    body = """%p = arith.mulf %b, %c : f32
        %q = arith.mulf %a, %p : f32
        %s = arith.addf %q, %o0 : f32
        linalg.yield %s : f32"""
    op = generic("%y", "ab,bc,cd->ad", ins, {"%o": "tensor<12x?xf32>"}, body)
    arguments = ["x: 12x20xf32 @ shard(1)", "v: 20x6xf32", "w: 6x?xf32", "o: 12x?xf32"]
    text = program("dp = 2", arguments, ["y: 12x?xf32"], op)
    x, v, w, o = draw(12, 20), draw(20, 6), draw(6, 16), draw(12, 16)
    assert 0 < flops(check(text, [x, v, w, o], o + x @ v @ w)) <= 2 * (12 * 20 * 6 + 12 * 6 * 16)
    with pytest.raises(RunError, match="must agree"):
        run(text, [x, v, w, draw(12, 15)])


if __name__ == "__main__":
    main(__file__)
