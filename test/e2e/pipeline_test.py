"""Pipelines give the results that NumPy does for the whole batch."""

import itertools
import json
import os

import numpy as np
import pytest

from test.conversion.harness import RunError, call, check, draw, generic, run
from test.e2e.sharded import SLOW_RANKS, main, program, reduce

WIDTH = 8


def step(mesh, layers=4, batch="6", placed="", tied=False, marks=()):
    """A training step of residual layers, h + tanh(h w). The loss is the mean of y² over the rows
    that count, where y also has the first layer's result. It gives the loss, y and the new weights.
    """
    weights = [0 if tied and n == layers - 1 else n for n in range(layers)]
    rows, square = f"tensor<{batch}x{WIDTH}xf32>", f"tensor<{WIDTH}x{WIDTH}xf32>"
    lines = ["%one = arith.constant 1.0 : f32"]

    def multiply(result, spec, a, b, types):
        lines.append(
            f'%{result} = strew.einsum "{spec}" %{a}, %{b} : ({types[0]}, {types[1]}) -> {types[2]}'
        )

    def apply(result, op, *operands, type_=rows):
        lines.append(f"%{result} = {op} {', '.join('%' + x for x in operands)} : {type_}")

    for n, w in enumerate(weights):
        multiply(f"z{n}", "bi,ij->bj", f"h{n}", f"w{w}", (rows, square, rows))
        apply(f"t{n}", "math.tanh", f"z{n}")
        apply(f"sum{n}" if n in marks else f"h{n + 1}", "arith.addf", f"h{n}", f"t{n}")
        if n in marks:
            apply(f"h{n + 1}", "strew.stage", f"sum{n}")
    apply("y", "arith.addf", f"h{layers}", "h1")
    lines.append(reduce("count", "counts", [0]))
    ins = {"%y": rows, "%counts": f"tensor<{batch}xf32>", "%count": "tensor<f32>"}
    scaled = "%m = arith.mulf %a, %b : f32\n%r = arith.divf %m, %c : f32\nlinalg.yield %r : f32"
    lines.append(generic("%half", "bi,b,->bi", ins, {"%y": rows}, scaled))
    apply("terms", "arith.mulf", "half", "y")
    lines.append(reduce("loss", "terms", [0, 1]))
    apply("dy", "arith.addf", "half", "half")
    gradient, current = "dy", {w: f"w{w}" for w in weights}
    for n, w in reversed(list(enumerate(weights))):
        if n == 0:
            apply("skipped", "arith.addf", gradient, "dy")
            gradient = "skipped"
        apply(f"a{n}", "arith.mulf", gradient, f"t{n}")
        apply(f"b{n}", "arith.mulf", f"a{n}", f"t{n}")
        apply(f"dz{n}", "arith.subf", gradient, f"b{n}")
        multiply(f"dw{n}", "bi,bj->ij", f"h{n}", f"dz{n}", (rows, rows, square))
        multiply(f"through{n}", "bj,ij->bi", f"dz{n}", f"w{w}", (rows, square, rows))
        apply(f"dh{n}", "arith.addf", gradient, f"through{n}")
        apply(f"new{n}", "arith.subf", current[w], f"dw{n}", type_=square)
        gradient, current[w] = f"dh{n}", f"new{n}"
    of_rows, of_weights = (f" @ {each}" if each else "" for each in placed or ("", ""))
    arguments = [f"h0: {batch}x{WIDTH}xf32{of_rows}", f"counts: {batch}xf32"]
    arguments += [f"w{w}: {WIDTH}x{WIDTH}xf32{of_weights}" for w in current]
    results = [
        "loss: f32",
        f"y: {batch}x{WIDTH}xf32",
        *(f"{x}: {WIDTH}x{WIDTH}xf32" for x in current.values()),
    ]
    return program(
        mesh, arguments, results, "\n".join(lines), count="f32", terms=f"{batch}x{WIDTH}xf32"
    )


def case(layers=4, batch=6, tied=False):
    x, counts = draw(batch, WIDTH), np.float32(np.arange(batch) % 4 != 1)
    weights = [draw(WIDTH, WIDTH, seed=n) / 4 for n in range(layers - tied)]
    used = [*weights, weights[0]] if tied else weights
    h, t = [x.astype(float)], []
    for w in used:
        t.append(np.tanh(h[-1] @ w))
        h.append(h[-1] + t[-1])
    y = h[-1] + h[1]
    gradient = dy = 2 * y * counts[:, None] / counts.sum()
    new = [w.astype(float) for w in weights]
    for n in reversed(range(layers)):
        gradient = gradient + dy * (n == 0)
        dz = gradient * (1 - t[n] ** 2)
        new[n % len(new)] -= h[n].T @ dz
        gradient = gradient + dz @ used[n].T
    return [x, counts, *weights], (dy * y).sum() / 2, y, *new


def flags(microbatches, *more):
    return ["--pipeline=pp", f"--microbatches={microbatches}", *more]


def report_of(text, folder, *given):
    (folder / "step.mlir").write_text(text)
    (folder / "slow.json").write_text(json.dumps(SLOW_RANKS))
    given = [
        f"--hardware={folder}/slow.json",
        *os.environ.get("STREW_FLAGS", "").split(),
        *given,
        f"--report={folder}/report.json",
    ]
    done = call("strew-compile", folder / "step.mlir", *given, "--emit=spmd", "-o", "-")
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "report.json").read_text())


@pytest.mark.parametrize("order", ["gpipe", "1f1b", "zero-bubble"])
@pytest.mark.parametrize(
    ("ranks", "interleave", "microbatches"),
    [(2, 1, 1), (2, 1, 3), (4, 1, 6), (2, 2, 3), (3, 2, 7), (1, 2, 2)],
)
def test_every_order(order, ranks, interleave, microbatches):
    given = flags(microbatches, f"--order={order}", f"--interleave={interleave}")
    check(step(f"pp = {ranks}", layers=6), *case(layers=6), flags=given)


@pytest.mark.parametrize(("declared", "batch"), [("7", 7), ("?", 7), ("?", 2)])
@pytest.mark.parametrize(
    ("mesh", "placed"),
    [
        ("dp = 2, pp = 2", ("shard(0), ?", "shard(0), ?")),
        ("pp = 3, tp = 3", ("replicate, replicate", "?, shard(1)")),
    ],
)
def test_uneven_batches_and_tied_weights_beside_other_axes(mesh, placed, declared, batch):
    text = step(mesh, batch=declared, placed=placed, tied=True)
    check(text, *case(batch=batch, tied=True), flags=flags(3))


@pytest.mark.parametrize("flag", ["--auto", "--recompute=full", "--memory-limit=1MiB", "--check"])
def test_under_the_tools_flags(flag):
    check(step("dp = 2, pp = 2"), *case(), flags=flags(2, flag))


def owners(report):
    return [each["sharding"] for each in report["arguments"][2:]]


def test_a_rank_holds_only_its_own_weights(tmp_path):
    report = report_of(step("pp = 2", layers=8, batch="64"), tmp_path, *flags(4, "--interleave=2"))
    assert [owner for owner, _ in itertools.groupby(owners(report))] == ["on(0)", "on(1)"] * 2
    busy = [sum(x["seconds"] for x in report["passes"] if x["stage"] == n) for n in range(4)]
    assert max(busy) < 1.4 * min(busy)
    assert [each["sharding"] for each in report["results"][2:]] == owners(report)


def test_marks_and_placements_choose_the_stages(tmp_path):
    text = step("pp = 2", marks=[0])
    assert owners(report_of(text, tmp_path, *flags(2))) == ["on(0)", "on(1)", "on(1)", "on(1)"]
    check(text, *case(), flags=flags(2))
    check(text, *case())
    report = report_of(step("pp = 2"), tmp_path, *flags(2, "--arg=4=on(0)"))
    assert owners(report) == ["on(0)", "on(0)", "on(0)", "on(1)"]


def test_the_orders_differ_in_bubble_and_memory(tmp_path):
    text = step("pp = 4", layers=8, batch="8192")
    gpipe, plain, lean, mixed = (
        report_of(text, tmp_path, *flags(8, flag))
        for flag in ("--order=gpipe", "--order=1f1b", "--order=zero-bubble", "--interleave=2")
    )
    first = [(x["kind"][0], x["microbatch"]) for x in plain["passes"] if x["rank"] == 0]
    assert first[:7] == [("f", 0), ("f", 1), ("f", 2), ("f", 3), ("b", 0), ("f", 4), ("b", 1)]
    assert plain["peak_bytes"] < gpipe["peak_bytes"]
    assert max(lean["exposed_seconds"], mixed["exposed_seconds"]) < plain["exposed_seconds"]


def test_a_saved_plan_and_a_local_program_keep_the_pipeline(tmp_path):
    (tmp_path / "step.mlir").write_text(step("dp = 2, pp = 2"))
    for emitted in "plan", "spmd":
        done = call(
            "strew-compile", tmp_path / "step.mlir", *flags(3), f"--emit={emitted}", "-o", "-"
        )
        assert done.returncode == 0, done.stderr
        check(done.stdout, *case())


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            reduce("mean", "h", [0])
            + """%wide = linalg.broadcast ins(%mean : !mean) outs(%h : !h) dimensions = [0]
            %g = arith.subf %h, %wide : !h""",
            "program.mlir:.*mixes the batch's rows, and each row needs its result",
        ),
        (
            reduce("total", "h", [0, 1])
            + """%number = tensor.extract %total[] : !total
            %wide = linalg.fill ins(%number : f32) outs(%h : !h) -> !h
            %g = arith.subf %h, %wide : !h""",
            "mixes the batch's rows",
        ),
        ('%g = strew.einsum "ab,bi->ai" %h, %h : (!h, !h) -> !h', "mixes the batch's rows"),
    ],
)
def test_an_op_that_mixes_rows_is_named(body, message):
    body = f"""%h = strew.matmul %x, %w : (!x, !w) -> !h
    {body}
    %y = strew.matmul %g, %w : (!h, !w) -> !y"""
    text = program(
        "pp = 2",
        ["x: 8x8xf32", "w: 8x8xf32"],
        ["y: 8x8xf32"],
        body,
        h="8x8xf32",
        mean="8xf32",
        total="f32",
    )
    with pytest.raises(RunError, match=message):
        run(text, [draw(8, 8)] * 2, flags=flags(2))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["--pipeline=qq"], "with an axis of that name"),
        (["--microbatches=2"], "needs --pipeline"),
        (flags(-1), "expected 1 to"),
        (flags(2, "--order=fast"), "expected gpipe, 1f1b or zero-bubble"),
        (flags(2, "--interleave=200"), "too few ops"),
        (flags(2, "--arg=2=shard(0)"), "holds the stages"),
        (flags(2, "--arg=2=on(2)"), "out of range for an axis of size 2"),
        (["--arg=2=on(1)"], "only the axis of --pipeline"),
    ],
)
def test_errors(given, message):
    with pytest.raises(RunError, match=message):
        run(step("pp = 2"), case()[0], 6, given)


if __name__ == "__main__":
    main(__file__)
