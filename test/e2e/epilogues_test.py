"""Products with what follows them, which the CPU fuses, against NumPy."""

import tempfile
from pathlib import Path

import numpy as np
import pytest

from test.conversion.harness import call, check, draw
from test.e2e.sharded import main, program

ROWS, DEPTH, COLUMNS = 40, 96, 128


def splat(name, number):
    return f"%{name} = arith.constant dense<{number}> : !y"


def silu(x):
    return x / (1 + np.exp(-x))


def gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


SILU = f"""{splat("one", 1.0)}
    %minus = arith.negf %sum : !y
    %power = math.exp %minus : !y
    %below = arith.addf %power, %one : !y
    %silu = arith.divf %sum, %below : !y"""
GELU = f"""{splat("one", 1.0)} {splat("half", 0.5)} {splat("a", 0.044715)} {splat("b", 0.79788456)}
    %square = arith.mulf %sum, %sum : !y
    %cube = arith.mulf %square, %sum : !y
    %share = arith.mulf %cube, %a : !y
    %cubic = arith.addf %share, %sum : !y
    %inner = arith.mulf %cubic, %b : !y
    %tanh = math.tanh %inner : !y
    %gate = arith.addf %tanh, %one : !y
    %halved = arith.mulf %sum, %half : !y
    %y = arith.mulf %halved, %gate : !y"""
OTHER = "%other = strew.matmul %x, %v : (!x, !v) -> !y"
# Each has its text, its value from the sum, the other product and the residual, and what is fused.
CASES = {
    "residual": ("%y = arith.addf %sum, %r : !y", lambda s, _, r: s + r, "plus"),
    "factor": ("%y = arith.mulf %sum, %r : !y", lambda s, _, r: s * r, "times"),
    "relu": (
        splat("zero", 0.0) + " %y = arith.maxnumf %sum, %zero : !y",
        lambda s, *_: np.fmax(s, 0),
        '"relu"',
    ),
    "relu that keeps NaN": (
        splat("zero", 0.0) + " %y = arith.maximumf %sum, %zero : !y",
        lambda s, *_: np.maximum(s, 0),
        None,
    ),
    "rounding by a large number": (
        splat("large", 2.0**20)
        + " %z = arith.addf %sum, %large : !y %y = arith.subf %z, %large : !y",
        lambda s, *_: (s.astype(np.float32) + np.float32(2**20)) - np.float32(2**20),
        None,
    ),
    "gelu": (GELU, lambda s, *_: gelu(s), '"gelu"'),
    "gate": (
        f"{OTHER} {SILU} %y = arith.mulf %silu, %other : !y",
        lambda s, other, _: silu(s) * other,
        '"silu" times',
    ),
    "gate of itself": (f"{SILU} %y = arith.mulf %silu, %sum : !y", lambda s, *_: silu(s) * s, None),
}


def text_of(name, weights="replicate", element="f32"):
    matrix = f"{DEPTH}x{COLUMNS}x{element} @ {weights}"
    result = f"{ROWS}x{COLUMNS}x{element} @ {weights}"
    arguments = [f"x: {ROWS}x{DEPTH}x{element} @ replicate", f"w: {matrix}", f"v: {matrix}"]
    arguments += [f"bias: {COLUMNS}x{element} @ replicate", f"r: {result}"]
    body = f"""%product = strew.matmul %x, %w : (!x, !w) -> !y
    %empty = tensor.empty() : !y
    %rows = linalg.broadcast ins(%bias : !bias) outs(%empty : !y) dimensions = [0]
    %sum = arith.addf %product, %rows : !y
    {CASES[name][0]}"""
    return program("tp = 2", arguments, [f"y: {result}"], body)


@pytest.mark.parametrize("weights", ["replicate", "shard(1)"])
@pytest.mark.parametrize("name", CASES)
def test_results(name, weights):
    shapes = (ROWS, DEPTH), (DEPTH, COLUMNS), (DEPTH, COLUMNS), (COLUMNS,), (ROWS, COLUMNS)
    inputs = [draw(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    inputs[0][3, 5], inputs[3][7], inputs[3][8] = np.nan, np.inf, -200
    x, w, v, bias, r = (each.astype(np.float64) for each in inputs)
    with np.errstate(all="ignore"):
        wanted = CASES[name][1](x @ w + bias, x @ v, r)
    check(text_of(name, weights), inputs, wanted, flags=["--repeat=2"])


def lower(text):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "program.mlir")).write_text(text)
        return call("strew-opt", path, "--strew-spmd", "--strew-to-cpu").stdout


@pytest.mark.parametrize("instructions", ["ALL", "AVX2"])
@pytest.mark.parametrize("element", ["bf16", "f16"])
@pytest.mark.parametrize("name", ["residual", "relu", "gelu", "gate"])
def test_16_bits(name, element, instructions, monkeypatch):
    """With only AVX2, oneDNN has no such product, and the epilogue is a pass of its own."""
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", instructions)
    shapes = (ROWS, DEPTH), (DEPTH, COLUMNS), (DEPTH, COLUMNS), (COLUMNS,), (ROWS, COLUMNS)
    inputs = [draw(*shape, element=element, seed=seed) for seed, shape in enumerate(shapes)]
    x, w, v, bias, r = (each.astype(np.float64) for each in inputs)
    text = text_of(name, element=element)
    assert "fused_product" in lower(text)
    check(text, inputs, CASES[name][1](x @ w + bias, x @ v, r), tolerance=2e-2)


# Each has its text, and its value from the product and the residual.
DYNAMIC = {
    "residual": ("%y = arith.addf %sum, %r : !y", lambda s, r: s + r),
    "residual in place": (
        "%e = math.exp %r : !y %kept = strew.barrier %e : !y "
        "%late = strew.matmul %x, %w : (!x, !w) -> !y %y = arith.addf %late, %kept : !y",
        lambda s, r: s + np.exp(r),
    ),
    "gate": (
        """%y = linalg.map ins(%sum, %r : !y, !y) outs(%sum : !y) (%s: f32, %other: f32) {
          %one = arith.constant 1.0 : f32
          %minus = arith.negf %s : f32
          %power = math.exp %minus : f32
          %below = arith.addf %power, %one : f32
          %silu = arith.divf %s, %below : f32
          %gated = arith.mulf %silu, %other : f32
          linalg.yield %gated : f32
        }""",
        lambda s, r: silu(s) * r,
    ),
}


@pytest.mark.parametrize("rows", [0, 1, 5, 16, 17, 70])
@pytest.mark.parametrize("name", DYNAMIC)
def test_dynamic_rows(name, rows):
    columns = 320
    arguments = [f"x: ?x{DEPTH}xf32", f"w: {DEPTH}x{columns}xf32", f"r: ?x{columns}xf32"]
    start = "" if "%late" in DYNAMIC[name][0] else "%sum = strew.matmul %x, %w : (!x, !w) -> !y\n"
    text = program("tp = 1", arguments, [f"y: ?x{columns}xf32"], start + DYNAMIC[name][0])
    assert "fused_product" in lower(text)
    x, w, r = inputs = [draw(rows, DEPTH), draw(DEPTH, columns), draw(rows, columns)]
    check(text, inputs, DYNAMIC[name][1](x.astype(np.float64) @ w, r), flags=["--repeat=2"])


@pytest.mark.parametrize("name", CASES)
def test_what_is_fused(name):
    lowered = lower(text_of(name))
    fused = [line for line in lowered.splitlines() if "fused_product" in line]
    if mark := CASES[name][2]:
        assert len(fused) == 1 and mark in fused[0] and "strew_host.launch" not in lowered
    else:
        assert not fused and "strew_host.launch" in lowered


if __name__ == "__main__":
    main(__file__)
