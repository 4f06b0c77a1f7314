"""Tensors whose size changes from one iteration to the next get the room that they need."""

import numpy as np
import pytest

from test.conversion.harness import check, draw
from test.e2e.sharded import main, program

CONSTANTS = "".join(f"%c{n} = arith.constant {n} : index\n" for n in (0, 1, 3, 200, 300, 900))

# How an iteration gets its length from its number %i, and from the length before, %last.
LENGTHS = {
    "carried": ("%n = arith.addi %last, %c1 : index", lambda i, last: last + 1),
    "shrinking": ("%n = arith.subi %last, %c3 : index", lambda i, last: last - 3),
    "counted": ("%n = arith.muli %i, %c300 : index", lambda i, last: 300 * i),
    "clamped": (
        "%more = arith.addi %last, %c300 : index\n%n = arith.minsi %more, %c900 : index",
        lambda i, last: min(last + 300, 900),
    ),
    "chosen": (
        "%second = arith.cmpi eq, %i, %c1 : index\n%n = arith.select %second, %c900, %last : index",
        lambda i, last: 900 if i == 1 else last,
    ),
}
ATTEND = """
%keys = tensor.extract_slice %k[0, 0] [%n, 8] [1, 1] : !k to !keys
%s = strew.einsum "qd,kd->qk" %h, %keys : (!q, !keys) -> !s
%p = math.tanh %s : !s
%t = strew.einsum "qk,kd->qd" %p, %keys : (!s, !keys) -> !q
"""
LOOPS = {
    "for": """%y, %m = scf.for %i = %c0 to %c3 step %c1 iter_args(%h = %q, %last = %c200)
        -> (!q, index) {
      BODY
      scf.yield %t, %n : !q, index
    }""",
    "while": """%y, %m, %done = scf.while (%a = %q, %b = %c200, %c = %c0)
        : (!q, index, index) -> (!q, index, index) {
      %goes = arith.cmpi slt, %c, %c3 : index
      scf.condition(%goes) %a, %b, %c : !q, index, index
    } do {
    ^bb0(%h: !q, %last: index, %i: index):
      BODY
      %next = arith.addi %i, %c1 : index
      scf.yield %t, %n, %next : !q, index, index
    }""",
}


@pytest.mark.parametrize("placement", ["replicate", "shard(0)"])
@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("length", LENGTHS)
def test_a_slice_of_changing_length(length, loop, placement):
    lines, next_length = LENGTHS[length]
    text = program(
        "x = 2",
        ["q: 6x8xf64", f"k: 1000x8xf64 @ {placement}"],
        ["y: 6x8xf64"],
        CONSTANTS + LOOPS[loop].replace("BODY", lines + ATTEND),
        keys="?x8xf64",
        s="6x?xf64",
    )
    q, k = draw(6, 8, element="f64"), draw(1000, 8, element="f64") / 30
    y, n = q, 200
    for i in range(3):
        n = next_length(i, n)
        y = np.tanh(y @ k[:n].T) @ k[:n]
    check(text, [q, k], y)


def test_a_dynamic_size_through_a_branch_in_a_loop():
    body = """%y = scf.for %i = %c0 to %c3 step %c1 iter_args(%h = %x) -> !x {
      %second = arith.cmpi eq, %i, %c1 : index
      %t = scf.if %second -> !x {
        scf.yield %k : !x
      } else {
        %s = strew.einsum "qd,kd->qk" %h, %h : (!x, !x) -> !s
        %u = strew.matmul %s, %k : (!s, !x) -> !x
        scf.yield %u : !x
      }
      scf.yield %t : !x
    }"""
    x, k, y = (f"{name}: ?x5xf32 @ shard(0)" for name in "xky")
    keys = draw(300, 5)
    text = program("x = 2", [x, k], [y], CONSTANTS + body, s="?x?xf32")
    check(text, [draw(300, 5, seed=1), keys], keys @ keys.T @ keys)


if __name__ == "__main__":
    main(__file__)
