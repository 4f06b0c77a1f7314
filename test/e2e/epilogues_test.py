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


def text_of(name, weights="replicate"):
    matrix = f"{DEPTH}x{COLUMNS}xf32 @ {weights}"
    arguments = [f"x: {ROWS}x{DEPTH}xf32 @ replicate", f"w: {matrix}", f"v: {matrix}"]
    arguments += [f"bias: {COLUMNS}xf32 @ replicate", f"r: {ROWS}x{COLUMNS}xf32 @ {weights}"]
    body = f"""%product = strew.matmul %x, %w : (!x, !w) -> !y
    %empty = tensor.empty() : !y
    %rows = linalg.broadcast ins(%bias : !bias) outs(%empty : !y) dimensions = [0]
    %sum = arith.addf %product, %rows : !y
    {CASES[name][0]}"""
    return program("tp = 2", arguments, [f"y: {ROWS}x{COLUMNS}xf32 @ {weights}"], body)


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


@pytest.mark.parametrize("name", CASES)
def test_what_is_fused(name):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "program.mlir")).write_text(text_of(name))
        lowered = call("strew-opt", path, "--strew-spmd", "--strew-to-cpu").stdout
    fused = [line for line in lowered.splitlines() if "fused_product" in line]
    if mark := CASES[name][2]:
        assert len(fused) == 1 and mark in fused[0] and "strew_host.launch" not in lowered
    else:
        assert not fused and "strew_host.launch" in lowered


if __name__ == "__main__":
    main(__file__)
