"""A mixture of experts and its gradients, with tokens and experts on one axis, against NumPy."""

import json
import os

import numpy as np
import pytest

from test.conversion.harness import RunError, call, draw, run
from test.e2e.sharded import SLOW_LINKS, check_on, kinds, main, program

WIDTH, HIDDEN, CHOSEN = 48, 40, 2


def rows_of(result, table, rows, like):
    return f"""
    %{result} = linalg.generic {{
        indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
        iterator_types = ["parallel", "parallel"]}} ins(%{rows} : !order) outs(%{like} : !{like}) {{
    ^bb0(%number: i64, %unused: f32):
      %i = arith.index_cast %number : i64 to index
      %j = linalg.index 1 : index
      %element = tensor.extract %{table}[%i, %j] : !{table}
      linalg.yield %element : f32
    }} -> !{like}"""


def text(mesh, tokens, experts, of_tokens, of_experts):
    """Row r of the sorted rows is token order[r]. They come back by a scatter."""
    rows = "?" if tokens == "?" else CHOSEN * tokens
    whole = ", ".join(["replicate"] * len(mesh.split(",")))
    arguments = [
        f"x: {tokens}x{WIDTH}xf32 @ {of_tokens}",
        f"w: {experts}x{WIDTH}x{HIDDEN}xf32 @ {of_experts}",
        f"order: {rows}xi64 @ {of_tokens}",
        f"ends: {experts}xi32 @ {whole}",
        f"init: {tokens}x{HIDDEN}xf32 @ {of_tokens}",
        f"like: {rows}x{WIDTH}xf32 @ {of_tokens}",
    ]
    results = [
        f"y: {tokens}x{HIDDEN}xf32 @ {of_tokens}",
        f"dw: {experts}x{WIDTH}x{HIDDEN}xf32 @ {of_experts}",
    ]
    body = f"""
    {rows_of("sorted", "x", "order", "like")}
    %product = strew.grouped_matmul %sorted, %w ends %ends : (!like, !w, !ends) -> !h
    %h = math.tanh %product : !h
    %y = strew.scatter add "pc,p->*c" %h at %order into %init : (!h, !order, !init) -> !y
    %dw = strew.grouped_matmul_grad %sorted, %h ends %ends : (!like, !h, !ends) -> !dw
    """
    return program(mesh, arguments, results, body, h=f"{rows}x{HIDDEN}xf32")


def choose(load, tokens, experts):
    """The expert of each of a token's rows."""
    count = CHOSEN * tokens
    return {
        "even": np.arange(count) % experts,
        "random": np.random.default_rng(tokens).integers(experts, size=count),
        "all to the first": np.zeros(count, int),
        "all to the last": np.full(count, experts - 1),
        "none to the second": np.where(np.arange(count) % 3, 0, experts - 1),
    }[load]


def case(load, tokens, experts):
    chosen = choose(load, tokens, experts)
    by_expert = np.argsort(chosen, kind="stable")
    ends = np.bincount(chosen, minlength=experts).cumsum().astype(np.int32)
    x, w, init = draw(tokens, WIDTH), draw(experts, WIDTH, HIDDEN) / 8, draw(tokens, HIDDEN)
    y, dw = init.astype(float), np.zeros(w.shape)
    for row, expert in enumerate(chosen):
        h = np.tanh(x[row // CHOSEN].astype(float) @ w[expert])
        y[row // CHOSEN] += h
        dw[expert] += np.outer(x[row // CHOSEN], h)
    return [x, w, by_expert // CHOSEN, ends, init, draw(CHOSEN * tokens, WIDTH)], y, dw


LAYOUTS = {
    "one axis": ("ep = 4", 64, 8, "shard(0)", "shard(0)"),
    "nothing divides": ("ep = 3", 61, 7, "shard(0)", "shard(0)"),
    "a rank with no expert": ("ep = 4", 64, 3, "shard(0)", "shard(0)"),
    "dynamic": ("ep = 3", "?", 6, "shard(0)", "shard(0)"),
    "replicas first": ("dp = 2, ep = 3", 256, 6, "shard(0), shard(0)", "replicate, shard(0)"),
    "replicas last": ("ep = 3, dp = 2", 256, 6, "shard(0), shard(0)", "shard(0), replicate"),
}


@pytest.mark.parametrize(
    "load", ["random", "all to the first", "all to the last", "none to the second"]
)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_load_gives_the_dense_result(layout, load):
    mesh, tokens, experts, *placements = LAYOUTS[layout]
    given, *wanted = case(load, 50 if tokens == "?" else tokens, experts)
    done = check_on(
        SLOW_LINKS, text(mesh, tokens, experts, *placements), given, *wanted, tolerance=1e-4
    )
    assert "all_to_all" in kinds(done)


@pytest.mark.parametrize("tokens", [0, 1])
def test_ranks_with_no_tokens(tokens):
    given, *wanted = case("random", tokens, 6)
    check_on(SLOW_LINKS, text(*LAYOUTS["dynamic"]), given, *wanted, tolerance=1e-4)


def test_an_even_load_divides_the_work_and_the_report_says_that_it_assumes_one(tmp_path):
    given, *wanted = case("even", 64, 8)
    done = check_on(SLOW_LINKS, text(*LAYOUTS["one axis"]), given, *wanted, tolerance=1e-4)
    (tmp_path / "step.mlir").write_text(text(*LAYOUTS["one axis"]))
    (tmp_path / "links.json").write_text(json.dumps(SLOW_LINKS))
    flags = [f"--hardware={tmp_path}/links.json", *os.environ.get("STREW_FLAGS", "").split()]
    call("strew-compile", tmp_path / "step.mlir", *flags, f"--report={tmp_path}/plan.json")
    report = json.loads((tmp_path / "plan.json").read_text())
    assert set(kinds(done)) == {"all_to_all"}
    assert report["assumed_load"] == "even"
    assert done.statistics["matmul_flops"] == report["matmul_flops"] == 4 * 128 * WIDTH * HIDDEN / 4
    worst = check_on(
        SLOW_LINKS, text(*LAYOUTS["one axis"]), *case("all to the last", 64, 8), tolerance=1e-4
    )
    assert worst.statistics["allocated_bytes"] <= report["peak_bytes"]


def test_the_solver_routes_nothing_if_the_worst_load_would_not_fit(tmp_path):
    (tmp_path / "step.mlir").write_text(text("ep = 8", 512, 8, "shard(0)", "?"))
    (tmp_path / "links.json").write_text(json.dumps(SLOW_LINKS))

    def report(*flags):
        common = tmp_path / "step.mlir", "--auto", f"--hardware={tmp_path}/links.json"
        done = call("strew-compile", *common, *flags, f"--report={tmp_path}/plan.json")
        assert done.returncode == 0, done.stderr
        return json.loads((tmp_path / "plan.json").read_text())

    routed = report()
    limit = routed["peak_bytes"] * 3 // 4
    assert routed["assumed_load"] == "even"
    assert report(f"--memory-limit={limit}")["peak_bytes"] <= limit


def test_a_row_out_of_range_fails_the_call(tmp_path):
    given, *_ = case("even", 64, 8)
    given[2][77] = 64
    (tmp_path / "links.json").write_text(json.dumps(SLOW_LINKS))
    with pytest.raises(RunError, match="out of range"):
        run(text(*LAYOUTS["one axis"]), given, 2, [f"--hardware={tmp_path}/links.json"])


if __name__ == "__main__":
    main(__file__)
