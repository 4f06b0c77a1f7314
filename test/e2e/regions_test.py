"""strew.local over all axes and over some, against NumPy."""

import numpy as np
import pytest

from test.conversion.harness import RunError, call, check, draw, generic
from test.e2e.sharded import check_plans, kinds, main, program, reduce, traffic


def local(result, operands, edges, arguments, body, yielded):
    """`edges` has the placements of each operand and then of the result."""
    *ins, out = (f"#strew.sharding<@mesh, [{edge}]>" for edge in edges)
    return f"""%{result} = strew.local {", ".join(f"%{name}" for name in operands)}
        from [{", ".join(ins)}] to [{out}]
        : ({", ".join(f"!{name}" for name in operands)}) -> !{result} {{
    ^bb0({arguments}):
      {body}
      strew.yield {yielded}
    }}
    """


def scale(result, x, axis):
    """Multiplies a matrix by one more than the rank's coordinate."""
    body = """%number = arith.index_cast %coordinate : index to i32
    %factor = arith.sitofp %number : i32 to f32
    %more = arith.mulf %a, %factor fastmath<reassoc> : f32
    %scaled = arith.addf %a, %more : f32
    linalg.yield %scaled : f32"""
    matrix = {f"%{x}": "tensor<?x?xf32>"}
    scaled = generic("%scaled_any", "ij->ij", matrix, matrix, body).replace(
        "tensor<?x?xf32>", f"!{x}"
    )
    return f'%coordinate = strew.axis_index @mesh["{axis}"]\n' + scaled.replace(
        "scaled_any", result
    )


def owners(size, ranks):
    return np.arange(size) // max(-(-size // ranks), 1)


def mlp(columns):
    """Manual on dp, where it sums explicitly, and automatic on tp."""
    body = """%h = strew.matmul %rows, %a : (!rows, !up) -> !h
    %g = math.tanh %h : !h
    %sum = strew.all_reduce %g over ["dp"] from <@mesh, [partial(sum), replicate]>
        to <@mesh, [replicate, replicate]> shape 4xCOLUMNS : (!h) -> !h
    %out = strew.matmul %sum, %b : (!h, !down) -> !rows""".replace("COLUMNS", str(columns))
    edges = ["shard(0), ?", *["replicate, ?"] * 3]
    return program(
        "dp = 2, tp = 3",
        ["x: 8x5xf32", f"up: 5x{columns}xf32 @ replicate, shard(1)", f"down: {columns}x5xf32"],
        ["y: 4x5xf32 @ replicate, replicate"],
        local(
            "y", ["x", "up", "down"], edges, "%rows: !rows, %a: !up, %b: !down", body, "%out : !y"
        ),
        rows="4x5xf32",
        h=f"4x{columns}xf32",
    )


@pytest.mark.parametrize("columns", [60, 61, 2])
@pytest.mark.parametrize("flags", [[], ["--auto"], ["--check"]])
def test_the_body_is_sharded_on_automatic_axes(columns, flags):
    x, up, down = draw(8, 5), draw(5, columns), draw(columns, 5)
    wanted = np.tanh(x @ up).reshape(2, 4, -1).sum(0) @ down
    done = check_plans(mlp(columns), [x, up, down], wanted, flags=flags)
    if columns == 60:
        assert traffic(done) == [("all_reduce", 2, 4 * 20 * 4), ("all_reduce", 3, 4 * 5 * 4)]
        assert done.statistics["matmul_flops"] == 2 * 2 * 4 * 5 * 20


def test_a_saved_plan_runs_and_a_report_explains(tmp_path):
    (source := tmp_path / "source.mlir").write_text(mlp(60))
    x, up, down = draw(8, 5), draw(5, 60), draw(60, 5)
    saved = call("strew-opt", source, "--strew-propagate").stdout
    wanted = np.tanh(x @ up).reshape(2, 4, -1).sum(0) @ down
    assert traffic(check(saved, [x, up, down], wanted)) == traffic(
        check(mlp(60), [x, up, down], wanted)
    )
    assert "asks for it within" in call("strew-opt", source, "--strew-spmd=explain").stderr


@pytest.mark.parametrize(
    ("given", "edge", "rows", "piece", "moves"),
    [
        ("shard(0), shard(0)", "shard(0), ?", 12, 6, False),
        ("shard(0), shard(0)", "shard(0), ?", 7, "?", False),
        ("shard(0), shard(0)", "shard(0), ?", 1, "?", False),
        ("shard(0, groups = 3), shard(0)", "?, shard(0)", 12, 4, False),
        ("shard(1), shard(0)", "?, shard(0)", 7, "?", False),
        ("partial(sum), shard(0)", "?, shard(0)", 12, 4, False),
        ("shard(0), shard(0)", "?, shard(0)", 12, 4, True),
        ("shard(0), shard(0)", "?, shard(0)", 7, "?", True),
    ],
)
def test_both_kinds_of_axis_at_an_edge(given, edge, rows, piece, moves):
    axis, ranks = ("b", 3) if edge.startswith("?") else ("a", 2)
    text = program(
        "a = 2, b = 3",
        [f"x: {rows}x4xf32 @ {given}"],
        [f"y: {rows}x4xf32 @ {given}"],
        local("y", ["x"], [edge] * 2, "%p: !p", scale("q", "p", axis), "%q : !p"),
        p=f"{piece}x4xf32",
    )
    x = draw(rows, 4)
    done = check_plans(text, [x], x * (1 + owners(rows, ranks))[:, None], flags=["--check"])
    assert bool(kinds(done)) == moves


def test_dynamic_sizes():
    body = (
        scale("q", "p", "a")
        + """%all = strew.all_gather %q over ["a"] from <@mesh, [shard(0), replicate]>
        to <@mesh, [replicate, replicate]> shape ?x? sizes(%n, %m) : (!p) -> !p"""
    )

    def text(rows):
        yielded = f"%all, {rows}, %m : !p, index, index"
        edges = ["shard(0), ?", "replicate, ?"]
        return program(
            "a = 2, b = 3",
            ["x: ?x?xf32 @ shard(0), shard(1)"],
            ["y: ?x?xf32 @ replicate, shard(1)"],
            local("y", ["x"], edges, "%p: !p, %n: index, %m: index", body, yielded),
            p="?x?xf32",
        )

    for shape in (5, 7), (1, 2), (0, 3):
        x = draw(*shape)
        done = check(text("%n"), [x], x * (1 + owners(len(x), 2))[:, None])
        assert [(kind, ranks) for kind, ranks, _ in traffic(done)] == [("all_gather", 2)]
    with pytest.raises(RunError, match="must yield the rank's piece"):
        check(text("%m"), [draw(5, 7)], draw(5, 7))


def test_nested_regions_and_constraints():
    inner = local("r", ["q"], ["?, shard(1), ?"] * 2, "%t: !t", scale("u", "t", "b"), "%u : !t")
    body = f"""%q = strew.redistribute %p to <@mesh, [replicate, ?, shard(0)]> : !p
    {inner}{scale("s", "r", "a")}"""
    text = program(
        "a = 2, b = 2, c = 2",
        ["x: 6x4xf32"],
        ["y: 6x4xf32"],
        local("y", ["x"], ["shard(0), ?, ?"] * 2, "%p: !p", body, "%s : !p"),
        **dict.fromkeys("pqr", "3x4xf32"),
        t="3x2xf32",
    )
    x = draw(6, 4)
    wanted = x * (1 + owners(6, 2))[:, None] * (1 + owners(4, 2))
    assert not kinds(check_plans(text, [x], wanted, flags=["--check"]))


def test_ranks_of_a_manual_axis_may_take_different_branches():
    """Only the second reduces, over the automatic axis."""
    body = f"""%coordinate = strew.axis_index @mesh["a"]
    %is_second = arith.index_cast %coordinate : index to i1
    %total = scf.if %is_second -> !sum {{
      {reduce("sum", "p", [1])}
      %root = math.absf %sum : !sum
      scf.yield %root : !sum
    }} else {{
      %ones = arith.constant dense<1.0> : !sum
      scf.yield %ones : !sum
    }}"""
    text = program(
        "a = 2, b = 3",
        ["x: 4x90xf32 @ shard(0), shard(1)"],
        ["y: 4xf32"],
        local("y", ["x"], ["shard(0), ?"] * 2, "%p: !p", body, "%total : !sum"),
        p="2x90xf32",
        sum="2xf32",
    )
    x = draw(4, 90)
    check_plans(text, [x], [1, 1, *np.abs(x[2:].sum(1))])


def test_check_finds_ranks_that_disagree():
    text = program(
        "a = 2",
        ["x: 2x2xf32"],
        ["y: 2x2xf32"],
        local("y", ["x"], ["replicate"] * 2, "%p: !p", scale("q", "p", "a"), "%q : !p"),
        p="2x2xf32",
    )
    with pytest.raises(RunError, match="rank 1 has"):
        check(text, [draw(2, 2)], draw(2, 2), flags=["--check"])


if __name__ == "__main__":
    main(__file__)
