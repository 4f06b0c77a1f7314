"""Matrix products: every rank combination, view -> mm -> view, and fused projections."""

import json

import numpy as np
import pytest

from test.conversion.harness import call, draw, tensor
from test.e2e.sharded import check_plans, kinds, main, program, traffic

BY_TOKEN = "shard(0), shard(1)"
WHOLE = "replicate, replicate"


def shape_of(array):
    return tensor(array.shape)[len("tensor<") : -1]


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((6,), (6,)),
        ((6,), (6, 5)),
        ((3, 6), (6,)),
        ((3, 6), (6, 5)),
        ((6,), (2, 6, 5)),
        ((2, 3, 6), (6,)),
        ((2, 3, 6), (6, 5)),
        ((3, 6), (2, 6, 5)),
        ((2, 1, 3, 6), (7, 6, 5)),
        ((1, 3, 6), (2, 7, 6, 5)),
    ],
)
def test_matmul(left, right):
    a, b = draw(*left), draw(*right, seed=1)
    arguments = [f"a: {shape_of(a)} @ shard(-1)", f"b: {shape_of(b)} @ shard(0)"]
    body = "%y = strew.matmul %a, %b : (!a, !b) -> !y"
    check_plans(program("tp = 4", arguments, [f"y: {shape_of(a @ b)}"], body), [a, b], a @ b)


class StrewOps:
    @staticmethod
    def flatten(result, x):
        return f"%{result} = strew.view %{x} : (!{x}) -> !{result}\n"

    @staticmethod
    def unflatten(result, x, _):
        return StrewOps.flatten(result, x)

    @staticmethod
    def multiply(result, a, b):
        return f"%{result} = strew.matmul %{a}, %{b} : (!{a}, !{b}) -> !{result}\n"


class UpstreamOps:
    @staticmethod
    def flatten(result, x):
        return f"%{result} = tensor.collapse_shape %{x} [[0, 1], [2]] : !{x} into !{result}\n"

    @staticmethod
    def unflatten(result, x, shape):
        sizes = f"[[0, 1], [2]] output_shape {list(shape)}"
        return f"%{result} = tensor.expand_shape %{x} {sizes} : !{x} into !{result}\n"

    @staticmethod
    def multiply(result, a, b, op="matmul"):
        return f"""%{result}_zero = arith.constant dense<0.0> : !{result}
        %{result} = linalg.{op} ins(%{a}, %{b} : !{a}, !{b}) outs(%{result}_zero : !{result}) -> !{result}
        """


def transpose(result, x):
    return f"""%{result}_empty = tensor.empty() : !{result}
    %{result} = linalg.transpose ins(%{x} : !{x}) outs(%{result}_empty : !{result}) permutation = [1, 0]
    """


# No placement can say how a flattened 3 x 5 lies on 2 x 2, so the dimensions must stay apart.
@pytest.mark.parametrize("ops", [StrewOps, UpstreamOps])
class TestViewMatmulView:
    def forward(self, ops, is_transposed, has_bias):
        x, w, b = draw(3, 5, 8), draw(8, 6), draw(6)
        given = w.T.copy() if is_transposed else w
        body = ops.flatten("rows", "x") + (transpose("wt", "w") if is_transposed else "")
        body += ops.multiply("p", "rows", "wt" if is_transposed else "w")
        if has_bias:
            body += """%e = tensor.empty() : !p
            %all = linalg.broadcast ins(%b : !b) outs(%e : !p) dimensions = [0]
            %q = arith.addf %p, %all : !p
            """
        body += ops.unflatten("y", "q" if has_bias else "p", (3, 5, 6))
        text = program(
            "dp = 2, cp = 2",
            [
                f"x: 3x5x8xf32 @ {BY_TOKEN}",
                f"w: {shape_of(given)} @ {WHOLE}",
                f"b: 6xf32 @ {WHOLE}",
            ],
            [f"y: 3x5x6xf32 @ {BY_TOKEN}"],
            body,
            rows="15x8xf32",
            wt="8x6xf32",
            p="15x6xf32",
            q="15x6xf32",
        )
        return text, [x, given, b], x @ w + b * has_bias

    @pytest.mark.parametrize(
        ("is_transposed", "has_bias"), [(False, False), (True, False), (True, True)]
    )
    def test_forward(self, ops, is_transposed, has_bias):
        done = check_plans(*self.forward(ops, is_transposed, has_bias))
        assert not kinds(done)
        assert done.statistics["matmul_flops"] == 2 * (2 * 3) * 8 * 6

    def test_forward_without_the_fold(self, ops):
        assert kinds(check_plans(*self.forward(ops, True, True), flags=["--no-fold-view-matmul"]))

    def test_backward(self, ops):
        body = (
            ops.flatten("rows", "x") + ops.flatten("errors", "dy") + transpose("columns", "errors")
        )
        body += ops.multiply("p", "errors", "w") + ops.unflatten("dx", "p", (13, 15, 4))
        body += ops.multiply("dw", "columns", "rows")
        text = program(
            "dp = 2, cp = 2",
            [
                f"x: 13x15x4xf32 @ {BY_TOKEN}",
                f"dy: 13x15x3xf32 @ {BY_TOKEN}",
                f"w: 3x4xf32 @ {WHOLE}",
            ],
            [f"dx: 13x15x4xf32 @ {BY_TOKEN}", f"dw: 3x4xf32 @ {WHOLE}"],
            body,
            rows="195x4xf32",
            errors="195x3xf32",
            columns="3x195xf32",
            p="195x4xf32",
        )
        x, dy, w = draw(13, 15, 4), draw(13, 15, 3), draw(3, 4)
        done = check_plans(text, [x, dy, w], dy @ w, np.einsum("bsn,bsk->nk", dy, x))
        assert traffic(done) == [("all_reduce", 4, 48)]


@pytest.mark.parametrize("hardware", ["cpu", "h100"])
@pytest.mark.parametrize(("batch", "sequence"), [(7, 2047), (5, 4097), (3, 8192)])
def test_an_uneven_split_that_was_asked_for_is_not_evened_out(tmp_path, hardware, batch, sequence):
    body = """%rows = strew.view %x : (!x) -> !rows
    %errors = strew.view %dy : (!dy) -> !p
    %p = strew.matmul %rows, %w : (!rows, !w) -> !p
    %y = strew.view %p : (!p) -> !y
    %dw = strew.einsum "tk,tn->kn" %rows, %errors : (!rows, !p) -> !dw"""
    x, y = (f"{batch}x{sequence}x{width}xf32 @ {BY_TOKEN}" for width in (4096, 14336))
    w = f"4096x14336xf32 @ {WHOLE}"
    text = program(
        "dp = 2, cp = 4",
        [f"x: {x}", f"w: {w}", f"dy: {y}"],
        [f"y: {y}", f"dw: {w}"],
        body,
        rows=f"{batch * sequence}x4096xf32",
        p=f"{batch * sequence}x14336xf32",
    )
    source, report = tmp_path / "program.mlir", tmp_path / "report.json"
    source.write_text(text)
    flags = [f"--hardware={hardware}", f"--report={report}", "--emit=spmd", "-o", "-"]
    assert call("strew-compile", source, *flags).returncode == 0
    collectives = json.loads(report.read_text())["collectives"]
    assert [(each["kind"], each["ranks"]) for each in collectives] == [("all_reduce", 8)]


def test_a_weight_broadcast_into_a_batch_matmul():
    body = """%e = tensor.empty() : !ws
    %ws = linalg.broadcast ins(%w : !w) outs(%e : !ws) dimensions = [0]
    """ + UpstreamOps.multiply("y", "x", "ws", "batch_matmul")
    text = program(
        "dp = 2, cp = 2",
        [f"x: 16x2x64xf32 @ {BY_TOKEN}", f"w: 64x64xf32 @ {WHOLE}"],
        [f"y: 16x2x64xf32 @ {BY_TOKEN}"],
        body,
        ws="16x64x64xf32",
    )
    x, w = draw(16, 2, 64), draw(64, 64)
    done = check_plans(text, [x, w], x @ w)
    assert not kinds(done)
    assert done.statistics["allocated_bytes"] < 2 * w.nbytes


def test_batch_times_heads():
    body = "".join(
        f"%{x}s = tensor.collapse_shape %{x} [[0, 1], [2], [3]] : !{x} into !{x}s\n" for x in "qk"
    )
    body += UpstreamOps.multiply("p", "qs", "ks", "batch_matmul")
    body += "%y = tensor.expand_shape %p [[0, 1], [2], [3]] output_shape [3, 5, 2, 6] : !p into !y"
    text = program(
        "dp = 2, tp = 2",
        [f"q: 3x5x2x4xf32 @ {BY_TOKEN}", f"k: 3x5x4x6xf32 @ {BY_TOKEN}"],
        [f"y: 3x5x2x6xf32 @ {BY_TOKEN}"],
        body,
        qs="15x2x4xf32",
        ks="15x4x6xf32",
        p="15x2x6xf32",
    )
    q, k = draw(3, 5, 2, 4), draw(3, 5, 4, 6)
    assert not kinds(check_plans(text, [q, k], q @ k))


@pytest.mark.parametrize(
    "widths", [(16, 16, 16), (32, 8, 8), (24, 24)], ids=["qkv", "gqa", "gate_up"]
)
def test_an_open_fused_weight_splits_for_free(widths):
    body, start = "%fused = strew.matmul %x, %w : (!x, !w) -> !fused\n", 0
    for number, width in enumerate(widths):
        window = f"[0, {start}] [5, {width}] [1, 1]"
        body += f"%y{number} = tensor.extract_slice %fused{window} : !fused to !y{number}\n"
        start += width
    results = [f"y{number}: 5x{width}xf32 @ shard(1)" for number, width in enumerate(widths)]
    text = program(
        "tp = 4", ["x: 5x8xf32 @ replicate", "w: 8x48xf32"], results, body, fused="5x48xf32"
    )
    x, w = draw(5, 8), draw(8, 48)
    done = check_plans(text, [x, w], *np.split(x @ w, np.cumsum(widths)[:-1], 1))
    assert not kinds(done)
    assert done.statistics["matmul_flops"] == 2 * 5 * 8 * 12


@pytest.mark.parametrize(("flags", "size"), [([], 2), (["--widen-reductions"], 4)])
def test_partial_sums_of_bf16(flags, size):
    text = program(
        "tp = 4",
        ["a: 3x256xbf16 @ shard(1)", "b: 256x5xbf16 @ shard(0)"],
        ["y: 3x5xbf16 @ replicate"],
        "%y = strew.matmul %a, %b : (!a, !b) -> !y",
    )
    a, b = draw(3, 256, element="bf16"), draw(256, 5, element="bf16")
    done = check_plans(text, [a, b], a.astype(float) @ b.astype(float), flags=flags, tolerance=2e-2)
    assert traffic(done) == [("all_reduce", 4, 15 * size)]


if __name__ == "__main__":
    main(__file__)
