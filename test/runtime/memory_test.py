"""On both targets, a limit holds at the real sizes, and a loop's memory does not grow."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import strew
from loops import LOOPS
from running import STREW_COMPILE, STREW_RUN, Folder, placed

TARGETS = {
    "cpu": [STREW_RUN],
    "cuda": [str(Path("test/gpu/tools/strew-run").absolute()), "--target=cuda"],
}
LIMIT = 5 << 20
PAIRS = f"""strew.mesh @mesh [dp = 2]
func.func @main(%x: tensor<?x4xf32> {placed("replicate")}) -> (tensor<?x?xf32> {placed("shard(0)")}) {{
  %y = strew.einsum "ad,bd->ab" %x, %x : (tensor<?x4xf32>, tensor<?x4xf32>) -> tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}}"""
# The size of the summed tensor is known only once the call runs.
COUNTED = """strew.mesh @mesh [dp = 1]
func.func @main(%count: tensor<i64>) -> tensor<f32> {
  %number = tensor.extract %count[] : tensor<i64>
  %size = arith.index_cast %number : i64 to index
  %one = arith.constant 1.0 : f32
  %ones = tensor.splat %one[%size] : tensor<?xf32>
  %kept = strew.barrier %ones : tensor<?xf32>
  %y = strew.einsum "n->" %kept : (tensor<?xf32>) -> tensor<f32>
  return %y : tensor<f32>
}"""
# A process's peak starts at its parent's size, so a small parent measures it.
MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


@pytest.mark.parametrize("target", TARGETS)
def test_dynamic_sizes_must_fit(folder, target):
    (folder.path / "pairs.mlir").write_text(PAIRS)
    command = [*TARGETS[target], "pairs.mlir", f"--memory-limit={LIMIT}", "--statistics=counts"]
    message = folder.fail([*command, "--sizes=2000"])
    assert re.search(rf"sizes \[2000\], the call needs \d+ .* memory limit of {LIMIT}", message)
    assert "8000000 for results" in message
    # Far more than any machine has, so this shows that nothing was allocated first.
    assert "memory limit" in folder.fail([*command, "--sizes=4000000"])
    folder.succeed([*command, "--sizes=1600"])
    assert 0.95 * LIMIT < json.loads(folder.files()["counts"])["allocated_bytes"] <= LIMIT


@pytest.mark.parametrize("target", TARGETS)
def test_sizes_that_come_from_data_must_fit(folder, target):
    (folder.path / "counted.mlir").write_text(COUNTED)
    command = [*TARGETS[target], "counted.mlir", f"--memory-limit={LIMIT}", "--input=count.npy"]
    folder.save("count.npy", np.int64(LIMIT))
    assert f"memory limit of {LIMIT}: {4 * LIMIT} for a tensor" in folder.fail(command)
    folder.save("count.npy", np.int64(5000))
    folder.succeed([*command, "--output=y.npy"])
    assert folder.load("y.npy") == 5000


@pytest.mark.parametrize("emit", [[], ["--emit=plan"], ["--emit=spmd"]])
def test_what_was_compiled_keeps_its_limit(folder, emit):
    (folder.path / "pairs.mlir").write_text(PAIRS)
    folder.succeed([STREW_COMPILE, "pairs.mlir", f"--memory-limit={LIMIT}", *emit, "-o", "saved"])
    assert "memory limit" in folder.fail([STREW_RUN, "saved", "--sizes=2000"])
    # The unsharded program needs twice the limit.
    folder.succeed([STREW_RUN, "saved", "--sizes=1600", *["--check"] * ("--emit=plan" in emit)])


def test_python_goes_on_after_a_refusal():
    program = strew.compile(PAIRS, memory_limit=LIMIT)
    with pytest.raises(strew.Error, match="memory limit"):
        program(np.ones((2000, 4), np.float32))
    assert (program(np.ones((9, 4), np.float32)) == 4).all()


def peak_kibibytes(folder, target, steps):
    folder.save("steps.npy", np.int64(steps))
    command = [
        *TARGETS[target],
        "loop.mlir",
        "--input=x.npy",
        "--input=steps.npy",
        "--output=y.npy",
    ]
    done = folder.call([sys.executable, "-S", "-c", MEASURE, *command])
    assert done.returncode == 0, done.stderr
    assert (folder.load("y.npy") == steps).all()
    return int(done.stdout.split()[-1])


@pytest.mark.parametrize(
    ("target", "name", "steps"),
    [
        ("cpu", "meeting", 100_000),
        ("cpu", "varying", 100_000),
        ("cuda", "meeting", 5000),
        ("cuda", "alone", 20_000),
    ],
)
def test_a_longer_loop_takes_no_more_memory(folder, target, name, steps):
    (folder.path / "loop.mlir").write_text(LOOPS[name])
    folder.save("x.npy", np.zeros((8, 8), np.float32))
    assert peak_kibibytes(folder, target, steps) < peak_kibibytes(folder, target, 1000) + 3000


@pytest.mark.parametrize("target", TARGETS)
def test_statistics_still_list_every_step(folder, target):
    (folder.path / "loop.mlir").write_text(LOOPS["varying"])
    folder.save("x.npy", np.zeros((8, 8), np.float32))
    folder.save("steps.npy", np.int64(1200))
    command = [*TARGETS[target], "loop.mlir", "--input=x.npy", "--input=steps.npy"]
    assert "with 1200 all_gather" in folder.call(command).stdout
    folder.succeed([*command, "--statistics=counts"])
    listed = json.loads(folder.files()["counts"])["collectives"]
    assert [each["bytes"] for each in listed] == [4 * (i * i % 1009 + 1) for i in range(1200)]


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, "-q", "-p", "no:cacheprovider", *sys.argv[1:]]))
