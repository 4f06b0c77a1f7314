"""A training step gives NumPy's gradients under every schedule."""

import json
from random import Random

import pytest

from test.conversion.harness import check
from test.e2e.sharded import main, program
from test.e2e.steps import compile_step, report, step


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
