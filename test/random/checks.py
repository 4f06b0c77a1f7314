"""Runs a module through the tools, and raises `MismatchError` where they disagree with what is expected."""

import json
import re
import subprocess
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from generator import Module


class MismatchError(Exception):
    pass


def call(folder: Path, tool: str, *arguments: str) -> str:
    command = [tool, *arguments]
    try:
        done = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, timeout=300, check=False
        )
    except subprocess.TimeoutExpired as error:
        raise MismatchError(f"{tool} hangs") from error
    if done.returncode != 0 or "warning:" in done.stderr:
        raise MismatchError(
            f"{tool} exits with {done.returncode}: {done.stderr[:1000]}{done.stdout[-500:]}"
        )
    return done.stdout


def force(folder: Path, file: str, mode: str) -> str:
    """The module with strategies on record: see ForceStrategies.cpp."""
    return call(folder, "force_strategies", file, mode)


def input_flags(folder: Path, module: Module) -> list[str]:
    for index, array in enumerate(module.inputs):
        np.save(folder / f"in{index}.npy", array)
    return [f"--input=in{index}.npy" for index in range(len(module.inputs))]


def check_results(
    folder: Path, file: str, module: Module, flags: Sequence[str], launcher: Sequence[str] = ()
) -> None:
    outputs = [f"--output=out{index}.npy" for index in range(len(module.expected))]
    call(
        folder,
        *launcher,
        "strew-run",
        file,
        *flags,
        *input_flags(folder, module),
        *outputs,
        "--statistics=statistics.json",
    )
    for index, expected in enumerate(module.expected):
        got = np.load(folder / f"out{index}.npy")
        got = (got.view(ml_dtypes.bfloat16) if got.dtype.kind == "V" else got).astype(
            expected.dtype
        )
        if not np.array_equal(got, expected, equal_nan=True):
            raise MismatchError(f"result {index} is wrong:\n{got}\nexpected:\n{expected}")


def _tally(collectives: Sequence[dict[str, Any]]) -> Counter[tuple[Any, ...]]:
    tally: Counter[tuple[Any, ...]] = Counter()
    for each in collectives:
        tally[
            each["kind"], each["ranks"], each["bytes"], tuple(each["axes"]), each["element_type"]
        ] += each.get("count", 1)
    return tally


def _check_collectives(
    local: str, reported: Sequence[dict[str, Any]], counted: Sequence[dict[str, Any]]
) -> None:
    """Only the bytes of an exchange whose origins come at run time cannot be foretold."""
    lines = re.findall(r'= strew\.\w+ [^\n]*? over \["[^\n]*', local)
    exact, rough = [], []
    for each, line in zip(reported, lines, strict=True):
        if re.search(r" at \[[^\]]*\?", line):
            rough.append(each | {"bytes": None})
        else:
            exact.append(each)
    missing, rest = _tally(exact) - _tally(counted), _tally(counted) - _tally(exact)
    unsized = Counter((kind, ranks, None, *more) for kind, ranks, _, *more in rest.elements())
    if missing or unsized != +_tally(rough):
        raise MismatchError(
            f"only the report has {missing + _tally(rough)}, and only the statistics {rest}"
        )


def check_plan(folder: Path, file: str, flags: Sequence[str], is_predictable: bool) -> None:
    """The report foretells the statistics of `check_results`, and a recorded plan gives the same local program."""
    local = call(
        folder, "strew-compile", file, *flags, "--emit=spmd", "-o", "-", "--report=report.json"
    )
    if is_predictable:
        report, counted = (
            json.loads((folder / name).read_text()) for name in ("report.json", "statistics.json")
        )
        _check_collectives(local, report["collectives"], counted["collectives"])
        if counted["allocated_bytes"] > report["peak_bytes"]:
            raise MismatchError(
                f"a peak of {report['peak_bytes']} bytes is reported, and {counted['allocated_bytes']} are held"
            )
        if report["matmul_flops"] != counted["matmul_flops"]:
            raise MismatchError(
                f"{report['matmul_flops']} flops are reported, and {counted['matmul_flops']} counted"
            )
    first = "--strew-normalize" if "--no-fold-view-matmul" in flags else "--strew-fold-view-matmul"
    of_planning = ("--hardware", "--widen-reductions")
    options = " ".join(flag.removeprefix("--") for flag in flags if flag.startswith(of_planning))
    call(
        folder,
        "strew-opt",
        file,
        first,
        "--cse",
        f"--strew-propagate={options}",
        "-o",
        "planned.mlir",
    )
    if local != call(folder, "strew-compile", "planned.mlir", *flags, "--emit=spmd", "-o", "-"):
        raise MismatchError("the output of --strew-propagate compiles to another local program")
