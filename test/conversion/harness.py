"""Writes small programs, runs them with strew-run, and shows their host programs."""

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

ELEMENTS = {
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    "i1": np.bool_,
    "i8": np.int8,
    "i16": np.int16,
    "i32": np.int32,
    "i64": np.int64,
    "complex<f32>": np.complex64,
    "complex<f64>": np.complex128,
}


def tensor(shape: Sequence[object], element: str = "f32") -> str:
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


def draw(*shape: int, element: str = "f32", seed: int = 0) -> np.ndarray:
    rng = np.random.default_rng([seed, *shape])
    if element.startswith("i"):
        return np.asarray(rng.integers(-4, 5, shape)).astype(ELEMENTS[element])
    values = rng.standard_normal(shape)
    if element.startswith("complex"):
        values = values + 1j * rng.standard_normal(shape)
    return np.asarray(values).astype(ELEMENTS[element])


def generic(result: str, maps: str, ins: dict[str, str], outs: dict[str, str], body: str) -> str:
    """`maps` is like "ij,j->i"; a digit is that constant and "(i + j)" an expression.

    The body reads %a, %b, ... and %o0, %o1, ..., and yields.
    """

    def split(text: str) -> list[str]:
        parts, depth = [], 0
        for character in text:
            parts.append(character if depth == 0 else parts.pop() + character)
            depth += (character == "(") - (character == ")")
        return parts

    left, right = maps.split("->")
    operands = [split(each) for each in (left.split(",") if ins else []) + right.split(",")]
    loops = sorted({part for each in operands for part in each if part.isalpha()})
    indexing = ", ".join(
        f"affine_map<({', '.join(loops)}) -> ({', '.join(each)})>" for each in operands
    )
    iterators = ", ".join('"parallel"' if loop in operands[-1] else '"reduction"' for loop in loops)
    names = [*"abcdef"[: len(ins)], *(f"o{number}" for number in range(len(outs)))]
    elements = [
        each[7:-1].split("x", each.replace("plex", "").replace("dex", "").count("x"))[-1]
        for each in [*ins.values(), *outs.values()]
    ]
    arguments = ", ".join(
        f"%{name}: {element}" for name, element in zip(names, elements, strict=True)
    )

    def group(word: str, values: dict[str, str]) -> str:
        return (
            f"{word}({', '.join(name.strip() for name in values)} : {', '.join(values.values())})"
            if values
            else ""
        )

    return (
        f"{result} = linalg.generic {{indexing_maps = [{indexing}], iterator_types = [{iterators}]}}"
        f" {group('ins', ins)} {group('outs', outs)} {{\n^bb0({arguments}):\n{body}\n}}"
        f" -> ({', '.join(outs.values())})\n"
    )


def call(tool: str, *arguments: object) -> subprocess.CompletedProcess[str]:
    path = Path(os.environ["STREW_BIN"], tool)
    return subprocess.run(
        [path, *map(str, arguments)], capture_output=True, text=True, timeout=120, check=False
    )


@dataclass
class Run:
    results: list[np.ndarray]
    statistics: dict[str, Any]


class RunError(Exception):
    pass


def run(program: str, inputs: Sequence[object], results: int = 1, flags: Sequence[str] = ()) -> Run:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "program.mlir").write_text(program)
        arguments = [
            *flags,
            *os.environ.get("STREW_FLAGS", "").split(),
            f"--statistics={folder}/statistics.json",
        ]
        for number, array in enumerate(inputs):
            np.save(folder / f"in{number}.npy", array)
            arguments.append(f"--input={folder}/in{number}.npy")
        arguments += [f"--output={folder}/out{number}.npy" for number in range(results)]
        done = call("strew-run", folder / "program.mlir", *arguments)
        if done.returncode != 0:
            raise RunError(f"exit status {done.returncode}: {done.stderr}")
        arrays = [np.load(folder / f"out{number}.npy") for number in range(results)]
        raw = {"|V1": ml_dtypes.float8_e4m3fn, "|V2": ml_dtypes.bfloat16}
        arrays = [array.view(raw.get(array.dtype.str, array.dtype)) for array in arrays]
        return Run(arrays, json.loads((folder / "statistics.json").read_text()))


def check(
    program: str,
    inputs: Sequence[object],
    *wanted: object,
    tolerance: float = 1e-5,
    flags: Sequence[str] = (),
) -> Run:
    """The program gives these results, within `tolerance` of each one's largest finite element."""
    done = run(program, inputs, len(wanted), flags)
    for number, (got, want) in enumerate(zip(done.results, wanted, strict=True)):
        expected = np.asarray(want).astype(np.complex128)
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        assert got.shape == expected.shape, f"result {number}"
        np.testing.assert_allclose(
            got.astype(np.complex128),
            expected,
            rtol=0,
            atol=tolerance * scale,
            err_msg=f"result {number}",
        )
    return done


def host_program(program: str, *passes: str) -> str:
    with tempfile.NamedTemporaryFile("w", suffix=".mlir") as file:
        file.write(program)
        file.flush()
        done = call("strew-opt", file.name, "--strew-spmd", "--strew-to-host", *passes)
    assert done.returncode == 0, done.stderr
    return done.stdout


def count(program: str, *ops: str) -> list[int]:
    """How many of each op the host program has, with rows grouped."""
    text = host_program(program, "--strew-group-rows")
    return [text.count(f"strew_host.{op} ") for op in ops]
