"""A reshape's cost to plan and report does not depend on how many groups its sharding has."""

import json

import pytest

from test.conversion.harness import call, check, draw
from test.e2e.sharded import main, program


def reshaping(shape, given, result, wanted, mesh):
    def spell(sizes):
        return "".join(f"{size}x" for size in sizes) + "f32"

    arguments, results = [f"x: {spell(shape)} @ {given}"], [f"y: {spell(result)} @ {wanted}"]
    return program(mesh, arguments, results, "%y = strew.view %x : (!x) -> !y")


CASES = {
    "flattened": lambda n: ((n, 12), "shard(1)", (n * 12,), "shard(0)", "tp = 3"),
    "regrouped": lambda n: ((n, 12), "shard(1)", (n * 2, 6), "shard(1)", "tp = 3"),
    "transposed": lambda n: ((n, 12), "shard(1)", (4, n * 3), "shard(1)", "tp = 3"),
    "nested": lambda n: (
        (n, 4, 6),
        "shard(1), shard(2)",
        (n * 24,),
        "shard(0), shard(0)",
        "dp = 2, tp = 3",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_elements_arrive(case):
    shape, _, result, *_ = numbers = CASES[case](1031)
    x = draw(*shape)
    check(reshaping(*numbers), [x], x.reshape(result), tolerance=0)


@pytest.mark.parametrize("case", CASES)
def test_ten_billion_rows_are_reported(case, tmp_path):
    """A list with an entry for each row would not fit into memory."""
    rows = 10_000_000_019
    (tmp_path / "x.mlir").write_text(reshaping(*CASES[case](rows)))
    reports = [f"--report={tmp_path}/report.{kind}" for kind in ("json", "html")]
    done = call("strew-compile", tmp_path / "x.mlir", "--emit=spmd", *reports)
    assert done.returncode == 0, done.stderr
    (collective,) = json.loads((tmp_path / "report.json").read_text())["collectives"]
    # Each rank has 16 bytes for each row, and keeps a third or a sixth of them.
    assert 10 * rows < collective["bytes"] <= 16 * rows


if __name__ == "__main__":
    main(__file__)
