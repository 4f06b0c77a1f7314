"""A training step with its gradients from NumPy, and its report."""

import json
import os

import numpy as np

from test.conversion.harness import call
from test.e2e.sharded import program

PLACEMENTS = ["replicate", "shard(0)", "shard(1)"]


def step(rng, layers, rows, width, mesh="dp = 2, tp = 2", placement=None):
    """Layers of tanh(x a) b + x, and the gradients of a third of the sum of the result's cubes."""
    axes = range(mesh.count("="))
    weights = [f"{name}{layer}" for layer in range(layers) for name in "ab"]
    placed = {w: placement or ", ".join(rng.choice(PLACEMENTS) for _ in axes) for w in weights}
    body = []
    for i in range(layers):
        at = f'loc("layers.{i}/op"("model.py":1:0))'
        body += [
            f"%p{i} = strew.matmul %x{i}, %a{i} : (!x0, !a0) -> !x0 {at}",
            f"%t{i} = math.tanh %p{i} : !x0 {at}",
            f"%y{i} = strew.matmul %t{i}, %b{i} : (!x0, !a0) -> !x0 {at}",
            f"%x{i + 1} = arith.addf %y{i}, %x{i} : !x0 {at}",
        ]
    body.append(f"%g{layers} = arith.mulf %x{layers}, %x{layers} : !x0")
    for i in reversed(range(layers)):
        body += [
            f'%db{i} = strew.einsum "rm,rn->mn" %t{i}, %g{i + 1} : (!x0, !x0) -> !a0',
            f'%u{i} = strew.einsum "rn,mn->rm" %g{i + 1}, %b{i} : (!x0, !a0) -> !x0',
            f"%s{i} = arith.mulf %t{i}, %t{i} : !x0",
            f"%v{i} = arith.mulf %s{i}, %u{i} : !x0",
            f"%w{i} = arith.subf %u{i}, %v{i} : !x0",
            f'%da{i} = strew.einsum "rm,rn->mn" %x{i}, %w{i} : (!x0, !x0) -> !a0',
            f'%z{i} = strew.einsum "rn,mn->rm" %w{i}, %a{i} : (!x0, !a0) -> !x0',
            f"%g{i} = arith.addf %z{i}, %g{i + 1} : !x0",
        ]
    rest = ", replicate" * (len(axes) - 1)
    text = program(
        mesh,
        [f"x0: {rows}x{width}xf32 @ shard(0){rest}"]
        + [f"{w}: {width}x{width}xf32 @ {placed[w]}" for w in weights],
        [f"d{w}: {width}x{width}xf32 @ {placed[w]}" for w in weights],
        "\n".join(body),
    )

    numbers = np.random.default_rng(rng.getrandbits(32))
    inputs = [numbers.normal(size=(rows, width))]
    inputs += [numbers.normal(size=(width, width)) / width for _ in weights]
    xs, ts, gradients = inputs[:1], [], []
    for a, b in zip(inputs[1::2], inputs[2::2], strict=True):
        ts.append(np.tanh(xs[-1] @ a))
        xs.append(ts[-1] @ b + xs[-1])
    g = xs[-1] ** 2
    for i in reversed(range(layers)):
        w = (g @ inputs[2 + 2 * i].T) * (1 - ts[i] ** 2)
        gradients = [xs[i].T @ w, ts[i].T @ g, *gradients]
        g = w @ inputs[1 + 2 * i].T + g
    return text, [each.astype(np.float32) for each in inputs], gradients


def compile_step(folder, *flags):
    """For the target on which `check` runs."""
    target = os.environ.get("STREW_FLAGS", "").split()
    return call("strew-compile", folder / "step.mlir", *target, *flags)


def report(folder, text, *flags):
    (folder / "step.mlir").write_text(text)
    done = compile_step(folder, f"--report={folder}/plan.json", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "plan.json").read_text())
