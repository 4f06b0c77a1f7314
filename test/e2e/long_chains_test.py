"""Long chains of ops that depend on no tensor argument are partitioned with a small stack."""

import resource
import subprocess

import numpy as np
import pytest

from test.e2e.sharded import check_plans, main, program

IOTA = """%t0 = tensor.generate {
^bb0(%i: index):
  %n = arith.index_cast %i : index to i32
  tensor.yield %n : i32
} : !x
"""
# How %NEXT follows from %LAST.
LINKS = {
    "pointwise": ("%NEXT = arith.addi %LAST, %t0 : !x", lambda last: last + np.arange(8)),
    "reversal": (
        "%NEXT = tensor.extract_slice %LAST[7] [8] [-1] : !x to !x",
        lambda last: last[::-1],
    ),
    "roll": (
        """%NEXT_head = tensor.extract_slice %LAST[0] [3] [1] : !x to tensor<3xi32>
        %NEXT_tail = tensor.extract_slice %LAST[3] [5] [1] : !x to tensor<5xi32>
        %NEXT = tensor.concat dim(0) %NEXT_tail, %NEXT_head
            : (tensor<5xi32>, tensor<3xi32>) -> !x""",
        lambda last: np.roll(last, -3),
    ),
}


def chain(name, length):
    links = [
        LINKS[name][0].replace("LAST", f"t{i}").replace("NEXT", f"t{i + 1}") for i in range(length)
    ]
    body = "\n".join([IOTA, *links, f"%y = arith.addi %x, %t{length} : !x"])
    return program("dp = 2", ["x: 8xi32 @ shard(0)"], ["y: 8xi32 @ shard(0)"], body)


@pytest.mark.parametrize("name", LINKS)
def test_the_local_program_grows_no_faster(name):
    def partitioned_lines(length):
        return subprocess.run(
            ["strew-opt", "--strew-spmd", "--mlir-disable-threading"],
            input=chain(name, length),
            text=True,
            capture_output=True,
            check=True,
            timeout=120,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_STACK, (1 << 21, 1 << 21)),
        ).stdout.count("\n")

    assert partitioned_lines(6000) <= 6 * partitioned_lines(1000)


@pytest.mark.parametrize("name", LINKS)
def test_a_chain_longer_than_elements_are_followed(name):
    wanted = np.arange(8)
    for _ in range(301):
        wanted = LINKS[name][1](wanted)
    check_plans(chain(name, 301), [np.ones(8, np.int32)], wanted + 1, tolerance=0)


if __name__ == "__main__":
    main(__file__)
