"""--auto, --memory-limit, saved plans and the explanation of collectives, through the tools."""

import html.parser
import json
import re
from pathlib import Path

import numpy as np
import pytest

from bench import cases
from bench.emit import emit
from test.conversion.harness import call, check, draw
from test.e2e.sharded import main, program

STEP = Path("examples/training_step.mlir").read_text()
MATMUL = program(
    "tp = 4",
    ["x: 8x128xf32 @ replicate", "w: 128x128xf32 @ shard(0)"],
    ["y: 8x128xf32 @ replicate"],
    "%y = strew.matmul %x, %w : (!x, !w) -> !y",
)


@pytest.fixture
def compile_text(tmp_path):
    def run(text, *flags):
        (tmp_path / "in.mlir").write_text(text)
        return call("strew-compile", tmp_path / "in.mlir", *flags)

    return run


@pytest.fixture
def plan(compile_text, tmp_path):
    def report(text, *flags):
        done = compile_text(text, "--hardware=h100", f"--report={tmp_path}/plan.json", *flags)
        assert done.returncode == 0, done.stderr
        return json.loads((tmp_path / "plan.json").read_text())

    return report


def kinds(report):
    return sorted(collective["kind"] for collective in report["collectives"])


def weights(report):
    shardings = [argument["sharding"] for argument in report["arguments"][2:]]
    assert shardings == [result["sharding"] for result in report["results"]]
    return shardings


def test_ample_memory_gives_data_parallelism(plan):
    report = plan(STEP, "--auto")
    assert weights(report) == ["replicate", "replicate"]
    assert kinds(report) == ["all_reduce"] * 2
    assert report["solver_gap"] < 1e-6


def test_a_tight_limit_gives_fsdp(plan):
    report = plan(STEP, "--memory-limit=75MiB")
    assert report["peak_bytes"] <= 75 * 2**20
    assert weights(report) == ["shard(0)", "shard(0)"]
    assert kinds(report) == ["all_gather"] * 2 + ["reduce_scatter"] * 2


def test_a_small_batch_gives_tensor_parallelism(plan):
    report = plan(STEP.replace("16384", "256"), "--auto")
    assert weights(report) == ["shard(1)", "shard(0)"]


def test_the_least_memory_that_it_names_can_be_met(compile_text, plan):
    done = compile_text(STEP, "--hardware=h100", "--memory-limit=1 MB", "--emit=spmd")
    assert done.returncode == 1
    assert "no plan fits in 1000000 bytes" in done.stderr
    assert re.search(r"MiB  arguments", done.stderr)
    least = int(re.search(r"needs is (\d+) bytes", done.stderr)[1])
    assert plan(STEP, f"--memory-limit={least}")["peak_bytes"] <= least


@pytest.mark.parametrize("limit", ["lots", "-1", "4 GiBs", "nan"])
def test_a_bad_limit_is_named(compile_text, limit):
    done = compile_text(STEP, f"--memory-limit={limit}", "--emit=spmd")
    assert done.returncode == 1
    assert f"--memory-limit={limit}: expected a number of bytes" in done.stderr


def test_it_uses_axes_that_nothing_annotates():
    text = program(
        "a = 2, b = 2",
        ["x: 512x512xf32", "w: 512x512xf32"],
        ["y: 512x512xf32"],
        "%y = strew.matmul %x, %w : (!x, !w) -> !y",
    )
    x, w = draw(512, 512), draw(512, 512, seed=1)
    done = check(text, [x, w], x.astype(np.float64) @ w, flags=["--auto"])
    assert done.statistics["matmul_flops"] == 2 * 512**3 // 4


@pytest.mark.parametrize("layers", [1, 6])
def test_a_saved_plan_gives_the_same_local_program(compile_text, plan, layers):
    graph = cases.deep_llama(layers)
    text = emit(graph, open_weights=True)
    limit = plan(emit(graph))["peak_bytes"]
    flags = ["--hardware=h100", f"--memory-limit={limit}"]
    assert plan(text, flags[1])["peak_bytes"] <= limit
    saved = compile_text(text, *flags, "--emit=plan").stdout
    local = compile_text(text, *flags, "--emit=spmd").stdout
    assert "strew.all_gather" in local
    assert compile_text(saved, flags[0], "--emit=spmd").stdout == local


def test_a_loop_gathers_for_itself_when_hoisting_does_not_fit(plan):
    body = "".join(
        f"%g{i} = strew.matmul %h{i}, %w{i} : (!x, !w0) -> !x\n"
        f"%h{i + 1} = strew.redistribute %g{i} to <@mesh, [shard(0)]> : !x\n"
        for i in range(4)
    )
    text = program(
        "dp = 4",
        ["x: 4096x2048xf32 @ shard(0)", *(f"w{i}: 2048x2048xf32 @ shard(0)" for i in range(4))],
        ["y: 4096x2048xf32 @ shard(0)"],
        f"""%c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %c8 = arith.constant 8 : index
        %y = scf.for %i = %c0 to %c8 step %c1 iter_args(%h0 = %x) -> !x {{
          {body} scf.yield %h4 : !x
        }}""",
    )
    assert [c["count"] for c in plan(text, "--auto")["collectives"]] == [1] * 4
    tight = plan(text, "--memory-limit=72MiB")
    assert tight["peak_bytes"] <= 72 * 2**20
    assert [(c["kind"], c["count"]) for c in tight["collectives"]] == [("all_gather", 8)] * 4


def test_a_local_program_must_fit_too(compile_text):
    local = compile_text(MATMUL, "--emit=spmd").stdout
    done = compile_text(local, "--memory-limit=1", "--emit=spmd")
    assert done.returncode == 1
    assert "more than the limit of 1" in done.stderr


def test_a_limit_on_dynamic_sizes_is_qualified(compile_text):
    done = compile_text(MATMUL.replace("<8x", "<?x"), "--memory-limit=1GiB", "--emit=spmd")
    assert done.returncode == 0
    assert "holds only while dynamic sizes are at most 1024" in done.stderr


def test_a_cause_names_both_annotations(plan):
    (collective,) = plan(MATMUL)["collectives"]
    assert (collective["from"], collective["to"]) == ("partial(sum)", "replicate")
    assert "in.mlir:" in collective["location"]
    assert re.fullmatch(
        r"on tp, argument 1 \(w\) is annotated shard\(0\), which leaves the result of "
        r"'strew.einsum' at in.mlir:7:6 partial, but result 0 is annotated replicate",
        collective["cause"],
    )


def test_implicit_collectives_can_be_forbidden(compile_text):
    flags = ["--no-implicit-collectives", "--emit=spmd"]
    done = compile_text(MATMUL, *flags)
    assert done.returncode == 1
    assert "no strew.redistribute asks for this all_reduce: on tp, argument 1" in done.stderr
    asked = MATMUL.replace("%y = strew.matmul", "%p = strew.matmul").replace(
        "return", "%y = strew.redistribute %p to <@mesh, [replicate]> : !y\nreturn"
    )
    assert "strew.all_reduce" in compile_text(asked, *flags).stdout


def test_the_page_folds_layers_and_keeps_names_as_text(compile_text, tmp_path):
    name = "<script>alert(1)</script>"
    text = emit(cases.deep_llama(3)).replace("tp = 8", f'"{name}" = 8')
    assert compile_text(text, "--hardware=h100", f"--report={tmp_path}/plan.html").returncode == 0
    tags, words = [], []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = words.append
    parser.feed((tmp_path / "plan.html").read_text())
    assert [tag for tag, _ in tags].count("script") == 1
    assert not any("src" in attributes or "href" in attributes for _, attributes in tags)
    assert name in "".join(words)
    assert "and 5 like it" in "".join(words)


if __name__ == "__main__":
    main(__file__)
