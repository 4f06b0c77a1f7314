"""Runs each program on the simulated device, and compares its results with NumPy's."""

import os
import subprocess
import sys

import numpy as np
import pytest
from programs import CASES
from programs.program import TYPES, widened

BIN = os.environ.get("STREW_SIMULATED_BIN", "test/gpu/tools")
# An element says how often a loop runs.
WAITING = {"scalar_parameters", "loop_with_data_dependent_count"}
SHARDED = [name for name, build in CASES.items() if build().ranks > 1]


def run(program, folder, launcher=(), **environment):
    program.save(folder)
    command = [
        *launcher,
        f"{BIN}/strew-run",
        folder / "program.mlir",
        "--target=cuda",
        *program.flags,
    ]
    command += [f"--input={folder}/in{i}.npy" for i in range(len(program.arguments))]
    command += [f"--output={folder}/out{i}.npy" for i in range(len(program.results))]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def check(program, folder, launcher=(), **environment):
    program.flags.append("--timeout=60")
    done = run(program, folder, launcher, **environment)
    assert done.returncode == 0, done.stderr
    assert "simulated device" not in done.stderr and "strew: warning" not in done.stderr, (
        done.stderr
    )
    for i, (tensor, _) in enumerate(program.results):
        actual, expected = (
            widened(np.load(folder / f"{name}{i}.npy").view(TYPES[tensor.element]))
            for name in ("out", "expected")
        )
        if expected.dtype.kind in "bi":
            np.testing.assert_array_equal(actual, expected, f"result {i}", strict=True)
        else:
            limit = program.tolerance * np.nanmax(np.abs(expected), initial=0)
            np.testing.assert_allclose(
                actual, expected, 0, limit, err_msg=f"result {i}", strict=True
            )


def gpu_dialect(name):
    command = [f"{BIN}/strew-compile", "-", "--target=cuda", "--emit=gpu"]
    return subprocess.check_output(command, input=CASES[name]().mlir(), text=True)


@pytest.mark.parametrize("name", CASES)
def test_results(name, tmp_path):
    check(CASES[name](), tmp_path)


# The simulated device then sees an overrun of one byte, and a read of what was never written.
@pytest.mark.parametrize("name", CASES)
def test_results_with_temporaries_apart(name, tmp_path):
    program = CASES[name]()
    program.flags.append("--temporaries-apart")
    check(program, tmp_path)


@pytest.mark.parametrize("name", [name for name in SHARDED if not name.endswith(("_2", "_8"))])
def test_collectives_in_many_rounds(name, tmp_path):
    check(CASES[name](), tmp_path, STREW_CUDA_STAGING_BYTES="1")


@pytest.mark.parametrize("name", CASES)
def test_the_host_neither_waits_nor_allocates(name):
    text = gpu_dialect(name)
    assert ("strew_host.load" in text) == (name in WAITING)
    assert "strew_host.alloc" not in text


# The two products of a dynamic depth may be summed in pieces, so their biases stay apart.
@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("biases_bf16", 6),
        ("biases_that_stay_apart", 1),
        ("epilogues_bf16", 8),
        ("epilogues_f32", 6),
    ],
)
def test_biases_join_their_products(name, count):
    assert gpu_dialect(name).count("strew_host.fused_product") == count


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, "-q", "-p", "no:cacheprovider", *sys.argv[1:]]))
