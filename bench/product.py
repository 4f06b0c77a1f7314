"""Drives strew's tools, found in $STREW_BIN or bazel-bin/tools. $STREW_FLAGS adds flags, such as a target."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bench.score import HARDWARE, SMALL_HARDWARE

# None leaves the choice of profile to strew.
Hardware = dict[str, float] | None


class Failure(Exception):
    pass


def require(holds: bool, figure: str) -> str:
    if not holds:
        raise Failure(figure)
    return figure


def tool_path(tool: str) -> Path:
    return Path(os.environ.get("STREW_BIN", "bazel-bin/tools"), tool)


def call(tool: str, *arguments: object, timeout: float = 300) -> float:
    """Returns the whole process's wall seconds."""
    start = time.perf_counter()
    try:
        done = subprocess.run(
            [tool_path(tool), *map(str, arguments)], capture_output=True, text=True, timeout=timeout
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Failure(str(error)) from error
    if done.returncode:
        raise Failure(f"{tool} exited {done.returncode}: {done.stderr.strip()[:300]}")
    return time.perf_counter() - start


def _program(folder: Path, mlir: str, hardware: Hardware) -> list[str]:
    (folder / "program.mlir").write_text(mlir)
    (folder / "hardware.json").write_text(json.dumps(hardware))
    profile = [f"--hardware={folder}/hardware.json"] if hardware else []
    return [f"{folder}/program.mlir", *profile, *os.environ.get("STREW_FLAGS", "").split()]


def round_trip(mlir: str) -> float:
    """The seconds that strew-opt takes only to read and print a program."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "program.mlir").write_text(mlir)
        return call("strew-opt", f"{folder}/program.mlir", "-o", f"{folder}/same.mlir")


def build_library(mlir: str) -> float:
    """The seconds that strew-compile takes to make a library."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        return call("strew-compile", *_program(folder, mlir, HARDWARE), "-o", folder / "program.so")


def report(mlir: str, *flags: str, hardware: Hardware = HARDWARE) -> tuple[Any, float]:
    """The plan that strew-compile reports, and the seconds that it took."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        outputs = ["--emit=spmd", "-o", f"{folder}/local.mlir", f"--report={folder}/plan.json"]
        seconds = call("strew-compile", *_program(folder, mlir, hardware), *outputs, *flags)
        return json.loads((folder / "plan.json").read_text()), seconds


def run(
    mlir: str,
    inputs: Sequence[np.ndarray],
    results: int,
    *flags: str,
    hardware: Hardware = SMALL_HARDWARE,
) -> tuple[list[np.ndarray], Any]:
    """The whole results that strew-run writes, and its statistics."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for index, array in enumerate(inputs):
            np.save(folder / f"in{index}.npy", array)
        files = [f"--input={folder}/in{index}.npy" for index in range(len(inputs))]
        files += [f"--output={folder}/out{index}.npy" for index in range(results)]
        call(
            "strew-run",
            *_program(folder, mlir, hardware),
            *files,
            f"--statistics={folder}/stats.json",
            *flags,
        )
        arrays = [np.load(folder / f"out{index}.npy") for index in range(results)]
        return arrays, json.loads((folder / "stats.json").read_text())
