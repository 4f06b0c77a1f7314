"""view -> mm -> view, backwards, where nothing says that two operands have one batch and sequence."""

import json
from itertools import permutations

import pytest

from test.conversion.harness import call, check, draw
from test.e2e.sharded import main, program, traffic

BY_TOKEN = "shard(0), shard(1)"
WHOLE = "replicate, replicate"


def gradients(of_x="?x?", of_dy="?x?"):
    fx, fdy = ("?" if "?" in tokens else 24 for tokens in (of_x, of_dy))
    b, s = (
        name if size == "?" else size
        for name, size in zip(("%b", "%s"), of_dy.split("x"), strict=True)
    )
    return program(
        "dp = 2, sp = 2",
        [
            f"x: {of_x}x6xf32 @ {BY_TOKEN}",
            f"dy: {of_dy}x5xf32 @ {BY_TOKEN}",
            f"w: 6x5xf32 @ {WHOLE}",
        ],
        [f"dw: 6x5xf32 @ {WHOLE}", f"dx: {of_dy}x6xf32 @ {BY_TOKEN}"],
        f"""%fx = tensor.collapse_shape %x [[0, 1], [2]] : !x into !fx
        %fdy = tensor.collapse_shape %dy [[0, 1], [2]] : !dy into !fdy
        %dw = strew.einsum "tk,tn->kn" %fx, %fdy : (!fx, !fdy) -> !dw
        %fdx = strew.einsum "tn,kn->tk" %fdy, %w : (!fdy, !w) -> !fdx
        %c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %b = tensor.dim %dy, %c0 : !dy
        %s = tensor.dim %dy, %c1 : !dy
        %dx = tensor.expand_shape %fdx [[0, 1], [2]] output_shape [{b}, {s}, 6] : !fdx into !dx""",
        fx=f"{fx}x6xf32",
        fdy=f"{fdy}x5xf32",
        fdx=f"{fdy}x6xf32",
    )


ONE_REDUCTION = [("all_reduce", 4, 6 * 5 * 4)]


def run(of_x, of_dy, declared=()):
    x, dy, w = draw(*of_x, 6), draw(*of_dy, 5), draw(6, 5)
    return check(gradients(*declared), [x, dy, w], x.reshape(-1, 6).T @ dy.reshape(-1, 5), dy @ w.T)


@pytest.mark.parametrize("sizes", [(4, 6), (3, 5), (1, 1), (0, 3)])
def test_equal_sizes_need_one_reduction(sizes):
    assert traffic(run(sizes, sizes)) == ONE_REDUCTION


@pytest.mark.parametrize(("of_x", "of_dy"), [((2, 6), (3, 4)), ((1, 7), (7, 1)), ((0, 2), (5, 0))])
def test_other_sizes_are_regrouped(of_x, of_dy):
    run(of_x, of_dy)


@pytest.mark.parametrize("declared", list(permutations(["?x?", "4x?", "?x6", "4x6"], 2)))
def test_sizes_that_only_one_operand_declares(declared):
    assert traffic(run((4, 6), (4, 6), declared)) == ONE_REDUCTION


@pytest.mark.parametrize(("sizes", "one"), [((1, 24), "1x?"), ((1, 24), "1x24"), ((24, 1), "?x1")])
def test_a_size_of_one_that_only_one_operand_declares(sizes, one):
    for declared in permutations([one, "?x?"]):
        assert traffic(run(sizes, sizes, declared)) == ONE_REDUCTION
    run(sizes, (4, 6), (one, "?x?"))
    run((4, 6), sizes, ("?x?", one))


@pytest.mark.parametrize(
    "declared", [("4x?", "?x?"), ("4x6", "?x?"), ("4x?", "?x3"), ("?x?", "8x3")]
)
def test_declared_sizes_are_regrouped_too(declared):
    run((4, 6), (8, 3), declared)


def test_only_regrouping_takes_room_for_whole_tensors(tmp_path):
    sizes = 32, 48
    whole_bytes = 32 * 48 * 5 * 4
    held = run(sizes, sizes).statistics["allocated_bytes"]
    assert run(sizes, sizes[::-1]).statistics["allocated_bytes"] >= held + whole_bytes / 2
    (source := tmp_path / "source.mlir").write_text(gradients())
    report = tmp_path / "report.json"
    call("strew-compile", source, "--emit=spmd", f"--report={report}")
    assert [each["kind"] for each in json.loads(report.read_text())["collectives"]] == [
        "all_reduce"
    ]


if __name__ == "__main__":
    main(__file__)
