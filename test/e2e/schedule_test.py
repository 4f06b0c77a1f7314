"""A training step gives NumPy's gradients under every schedule."""

import json
import os
from random import Random

import numpy as np
import pytest

from test.conversion.harness import call, check
from test.e2e.sharded import main, program

PLACEMENTS = ["replicate", "shard(0)", "shard(1)"]


def step(rng, layers, rows, width, mesh="dp = 2, tp = 2"):
    """Layers of tanh(x a) b + x, and the gradients of a third of the sum of the result's cubes."""
    axes = range(mesh.count("="))
    weights = [f"{name}{layer}" for layer in range(layers) for name in "ab"]
    placed = {w: ", ".join(rng.choice(PLACEMENTS) for _ in axes) for w in weights}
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


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("flag", ["--no-schedule", "--recompute=selective", "--recompute=full"])
def test_random_placements(seed, flag):
    rng = Random(seed)
    text, inputs, gradients = step(rng, 3, rng.randint(5, 40), rng.randint(3, 9))
    check(text, inputs, *gradients, tolerance=1e-4, flags=[flag, "--hardware=h100"])


def test_half_the_memory(tmp_path):
    text, inputs, gradients = step(Random(0), 16, 2048, 16, "dp = 2")
    free = report(tmp_path, text)
    limit = f"--memory-limit={free['peak_bytes'] // 2}"
    tight = report(tmp_path, text, limit)
    assert free["recomputed_seconds"] == 0 < tight["recomputed_seconds"]
    assert tight["matmul_flops"] < 1.35 * free["matmul_flops"]
    done = check(text, inputs, *gradients, tolerance=1e-4, flags=[limit])
    assert done.statistics["allocated_bytes"] <= tight["peak_bytes"] <= free["peak_bytes"] // 2
    saved = compile_step(tmp_path, limit, "--emit=plan").stdout
    assert report(tmp_path, saved)["peak_bytes"] == tight["peak_bytes"]


def test_the_trace_has_the_time_of_the_report(tmp_path):
    text, _, _ = step(Random(1), 3, 64, 16)
    flags = ["--hardware=h100", f"--report={tmp_path}/plan.trace.json"]
    plain = report(tmp_path, text, *flags, "--no-schedule")
    wire = sum(each["modelled_seconds"] for each in plain["collectives"])
    assert plain["exposed_seconds"] == pytest.approx(wire)
    scheduled = report(tmp_path, text, *flags)
    assert scheduled["exposed_seconds"] < plain["exposed_seconds"]
    events = json.loads((tmp_path / "plan.trace.json").read_text())["traceEvents"]
    compute, sent = ([e for e in events if e["ph"] == "X" and e["tid"] == lane] for lane in (1, 2))
    assert len(sent) == len(scheduled["collectives"])
    busy = 1e-6 * sum(each["dur"] for each in compute)
    assert busy + scheduled["exposed_seconds"] == pytest.approx(scheduled["step_seconds"])


def test_a_scatter_takes_no_step_for_each_row_of_its_table(tmp_path):
    body = """
    %y = linalg.generic {
        indexing_maps = [affine_map<(r, u) -> (u)>, affine_map<(r, u) -> (u)>, affine_map<(r, u) -> (r)>],
        iterator_types = ["parallel", "reduction"]} ins(%at, %u : !at, !u) outs(%table : !table) {
    ^bb0(%given: i64, %update: f32, %old: f32):
      %row = linalg.index 0 : index
      %position = arith.index_cast %given : i64 to index
      %hit = arith.cmpi eq, %position, %row : index
      %sum = arith.addf %old, %update : f32
      %new = arith.select %hit, %sum, %old : f32
      linalg.yield %new : f32
    } -> !y
    """
    text = program(
        "dp = 1", ["table: 4096xf32", "at: 1000xi64", "u: 1000xf32"], ["y: 4096xf32"], body
    )
    profile = {"base": "cpu", "kernel_rate": 1000, "memory_bandwidth": 1e15}
    (tmp_path / "slow.json").write_text(json.dumps(profile))
    # A few steps for each of 1000 updates.
    assert 1 <= report(tmp_path, text, f"--hardware={tmp_path}/slow.json")["step_seconds"] <= 8


if __name__ == "__main__":
    main(__file__)
