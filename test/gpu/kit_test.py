"""Runs a GPU kit, with the simulated device loaded before NVIDIA's libraries."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import build_kit
import numpy as np
import pytest

from bench.models import Sizes

CASES = [
    "pointwise_i8",
    "other_reductions",
    "matrix_layouts_complexf32",
    "moves_2",
    "moves_4",
    "window",
]
SIMULATOR = Path("test/gpu/simulator/libsimulator.so").resolve()


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    built = tmp_path_factory.mktemp("built")
    compiler, runner = Path("test/gpu/tools/strew-compile"), Path("test/gpu/kit/strew-kit")
    build_kit.add_runner(built, runner, Path("runtime/cudnn/libstrew_cudnn.so"))
    build_kit.fill(built, compiler, CASES, Sizes(1, 8, 16, 32, 4, 2, 0), None)
    return built.rename(built.with_name("moved"))


def run(kit, **environment):
    environment = os.environ | {"LD_PRELOAD": str(SIMULATOR), "PYTHON": "false"} | environment
    environment["STREW_SIMULATED_MAILBOX"] = tempfile.mkdtemp(dir=kit.parent)
    done = subprocess.run(
        [kit / "run.sh"],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return done.returncode, done.stdout


def test_checks_what_fits_and_times_llama(kit):
    status, output = run(kit, STREW_SIMULATED_GPUS="2")
    assert status == 0 and "simulated device" not in output, output
    assert "ok    one rank" in output and "ok    two ranks on one card" in output, output
    assert "skip  cases/moves_4/program.so: it needs 4 GPUs" in output
    assert "5 passed, 0 failed, 1 skipped" in output
    assert "ran @main on 2 ranks (tp=2) in" in output


def test_reports_a_wrong_result(kit):
    path = kit / "cases/matrix_layouts_complexf32/expected3.npy"
    stored = np.load(path)
    np.save(path, stored.conj())
    status, output = run(kit, STREW_SIMULATED_GPUS="1")
    np.save(path, stored)
    assert status == 1 and "complexf32/program.so: element 0 of expected3.npy" in output
    assert "ran @main" in output


def test_a_crash_costs_only_its_own_case(kit, tmp_path):
    broken = shutil.copytree(kit, tmp_path / "kit")
    (broken / "cases/other_reductions/expected0.npy").unlink()
    (broken / "cases/other_reductions/expected0.npy").mkdir()
    status, output = run(broken, STREW_SIMULATED_GPUS="1")
    assert status == 1 and "other_reductions/program.so: its process ended" in output, output
    assert "3 passed, 1 failed, 2 skipped" in output and "ran @main" in output


def test_runs_under_compute_sanitizer(kit, tmp_path):
    sanitizer = tmp_path / "bin/compute-sanitizer"
    sanitizer.parent.mkdir()
    sanitizer.write_text('#!/bin/sh\ntool=$2; shift 6; "$@" && [ $tool = memcheck ]\n')
    sanitizer.chmod(0o755)
    status, output = run(kit, STREW_SIMULATED_GPUS="1", CUDA_HOME=str(tmp_path))
    assert status == 1 and output.count("ok    cases/window/apart.so") == 2, output


def test_says_that_there_is_no_driver(kit):
    status, output = run(kit, STREW_SIMULATED_GPUS="-1")
    assert status == 1 and "finding a GPU failed: CUDA driver version is insufficient" in output


def test_a_slow_pytorch_is_stopped_in_time(kit, tmp_path):
    python = tmp_path / "python"
    python.write_text('#!/bin/sh\n[ "$1" = -c ] || exec sleep 1000\n')
    python.chmod(0o755)
    bare = shutil.copytree(kit, tmp_path / "kit", ignore=shutil.ignore_patterns(*CASES[1:]))
    status, output = run(bare, STREW_SIMULATED_GPUS="1", PYTHON=str(python), KIT_SECONDS="15")
    assert status == 1 and "stopped after" in output and "Done in 1" in output, output


def test_fails_if_the_checks_run_out_of_time(kit):
    status, output = run(kit, KIT_SECONDS="1")
    assert status != 0 and "KIT_SECONDS allows more time" in output, output


def test_needs_nothing_of_the_toolchain(kit):
    for path in build_kit.shared_libraries(kit / "strew-kit", LD_LIBRARY_PATH=str(kit / "lib")):
        assert not path.resolve().is_relative_to(build_kit.TOOLCHAIN), path
        assert "LLVM" not in path.name


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, "-q", "-p", "no:cacheprovider", *sys.argv[1:]]))
