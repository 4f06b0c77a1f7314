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
    report = plan(STEP, "--memory-limit=70MiB")
    assert report["peak_bytes"] <= 70 * 2**20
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
    assert [c["count"] for c in plan(text, "--auto", "--no-schedule")["collectives"]] == [1] * 4
    tight = plan(text, "--memory-limit=72MiB", "--no-schedule")
    assert tight["peak_bytes"] <= 72 * 2**20
    assert [(c["kind"], c["count"]) for c in tight["collectives"]] == [("all_gather", 8)] * 4


def training(layers):
    """A step of gradient descent, whose backward pass reads each weight again."""
    lines = [f"%h{i + 1} = strew.matmul %h{i}, %w{i} : (!h0, !w0) -> !h0" for i in range(layers)]
    lines.append(f"%d{layers} = math.tanh %h{layers} : !h0")
    for i in reversed(range(layers)):
        lines.append(f"""%d{i} = strew.einsum "bn,kn->bk" %d{i + 1}, %w{i} : (!h0, !w0) -> !h0
        %g{i} = strew.einsum "bk,bn->kn" %h{i}, %d{i + 1} : (!h0, !h0) -> !w0""")
    return lambda rows, width, mesh, batch: program(
        mesh,
        [f"h0: {rows}x{width}xf32 @ {batch}"]
        + [f"w{i}: {width}x{width}xf32" for i in range(layers)],
        [f"g{i}: {width}x{width}xf32" for i in range(layers)],
        "\n".join(lines),
    )


def perceptron(layers):
    widths = np.random.default_rng(layers).integers(8, 200, layers + 1) * 8
    return program(
        "dp = 2, tp = 4",
        [f"h0: 256x{widths[0]}xf32 @ shard(0), shard(1)"]
        + [f"w{i}: {widths[i]}x{widths[i + 1]}xf32" for i in range(layers)],
        [f"h{layers}: 256x{widths[-1]}xf32"],
        "\n".join(
            f"%z{i} = strew.matmul %h{i}, %w{i} : (!h{i}, !w{i}) -> !h{i + 1}\n"
            f"%h{i + 1} = math.tanh %z{i} : !h{i + 1}"
            for i in range(layers)
        ),
        **{f"h{i}": f"256x{widths[i]}xf32" for i in range(1, layers)},
    )


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize(
    "text",
    [training(6)(4096, 1024, "dp = 2, tp = 4", "shard(0), ?"), perceptron(5)],
    ids=["step", "mlp"],
)
def test_no_limit_is_refused_that_a_plan_of_its_own_meets(compile_text, plan, text, target):
    flag = f"--target={target}"
    refusal = compile_text(text, flag, "--hardware=h100", "--memory-limit=1", "--emit=spmd").stderr
    least = int(re.search(r"needs is (\d+) bytes", refusal)[1])
    most = plan(text, flag, "--auto")["peak_bytes"]
    for limit in np.linspace(least, most, 4).astype(int):
        peak = plan(text, flag, f"--memory-limit={limit}")["peak_bytes"]
        assert peak <= limit
        assert plan(text, flag, f"--memory-limit={peak}")["peak_bytes"] <= peak


@pytest.mark.parametrize("share", [0.7, 0.35])
def test_unequal_layers_are_solved_in_few_plans(compile_text, plan, share):
    limit = int(share * plan(perceptron(20), "--auto")["peak_bytes"])
    flags = ["--hardware=h100", f"--memory-limit={limit}", "--explain-choices", "--emit=spmd"]
    done = compile_text(perceptron(20), *flags)
    assert done.returncode == 0, done.stderr
    assert 1 < len(re.findall(r"remark: plan \d+ takes", done.stderr)) < 25


def test_the_backward_pass_gathers_again_when_nothing_else_fits(compile_text, plan):
    text = training(8)(64, 128, "dp = 4", "shard(0)")
    flags = [f"--arg=w{i}=shard(0)" for i in range(8)]
    refusal = compile_text(text, *flags, "--memory-limit=1", "--emit=spmd").stderr
    flags += ["--memory-limit=" + re.search(r"needs is (\d+) bytes", refusal)[1]]
    x, weights = draw(64, 128), [draw(128, 128, seed=i + 1) / 12 for i in range(8)]
    h = [x.astype(np.float64)]
    for weight in weights:
        h.append(h[-1] @ weight)
    d, gradients = np.tanh(h[-1]), []
    for i in reversed(range(8)):
        gradients.insert(0, h[i].T @ d)
        d = d @ weights[i].T
    done = check(text, [x, *weights], *gradients, flags=flags, tolerance=1e-3)
    # The pieces of weights and gradients take 256 KiB, and eight whole weights twice that.
    assert done.statistics["allocated_bytes"] < 512 * 1024


def test_flops_beyond_64_bits_saturate(plan):
    side = 2**22
    text = program(
        "dp = 1",
        [f"x: {side}x{side}xf32"],
        [f"y: {side}x{side}xf32"],
        "%y = strew.matmul %x, %x : (!x, !x) -> !y",
    )
    report = plan(text)
    assert report["matmul_flops"] == 2**63 - 1
    assert report["modelled_seconds"] == pytest.approx(
        2 * side**3 / (0.95 * 0.82 * 67e12), rel=0.01
    )


def test_bytes_beyond_64_bits_saturate(plan, compile_text):
    huge = [f"x{i}: {2**28}x{2**28}xf64 @ replicate" for i in range(32)]
    text = program("dp = 2", [*huge, "x: 8xf32"], ["y: 8xf32"], "%y = math.exp %x : !x")
    assert plan(text)["peak_bytes"] == 2**63 - 1
    assert "limit" in compile_text(text, "--memory-limit=1GiB", "--emit=spmd").stderr


def test_nested_loops_beyond_64_bits_saturate(plan):
    text = program(
        "tp = 2",
        ["x: 8x8xf32 @ shard(1)", "w: 8x8xf32 @ shard(0)"],
        ["y: 8x8xf32 @ shard(1)"],
        f"""%c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %n = arith.constant {2**40} : index
        %y = scf.for %i = %c0 to %n step %c1 iter_args(%a = %x) -> !x {{
          %z = scf.for %j = %c0 to %n step %c1 iter_args(%b = %a) -> !x {{
            %p = strew.matmul %b, %b : (!x, !x) -> !x
            %q = strew.redistribute %p to <@mesh, [shard(1)]> : !x
            scf.yield %q : !x
          }}
          scf.yield %z : !x
        }}""",
    )
    report = plan(text)
    assert report["matmul_flops"] == 2**63 - 1
    assert {collective["count"] for collective in report["collectives"]} == {2**63 - 1}


def test_a_local_program_must_fit_too(compile_text):
    local = compile_text(MATMUL, "--emit=spmd").stdout
    done = compile_text(local, "--memory-limit=1", "--emit=spmd")
    assert done.returncode == 1
    assert "more than the limit of 1" in done.stderr


def test_a_cause_names_both_annotations(plan):
    (collective,) = plan(
        MATMUL.replace("128x128", "128x4096").replace("!y = tensor<8x128", "!y = tensor<8x4096")
    )["collectives"]
    assert (collective["from"], collective["to"]) == ("partial(sum)", "replicate")
    assert "in.mlir:" in collective["location"]
    assert re.fullmatch(
        r"on tp, argument 'w' is annotated shard\(0\), which leaves the result of "
        r"the product at in.mlir:7:6 partial, but result 0 is annotated replicate",
        collective["cause"],
    )


def test_implicit_collectives_can_be_forbidden(compile_text):
    flags = ["--no-implicit-collectives", "--emit=spmd"]
    done = compile_text(MATMUL, *flags)
    assert done.returncode == 1
    assert "no strew.redistribute asks for this all_reduce: on tp, argument 'w'" in done.stderr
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
