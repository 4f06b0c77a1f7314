"""Faults that other sharding systems have had, each with the plan that invites it.

conversion/library_test.py checks the bytes of every stride order.
"""

import numpy as np
import pytest

from test.conversion.harness import RunError, draw, generic, run
from test.e2e.sharded import check_plans, kinds, main, partial, program, reduce, traffic

LOWEST = "0xFF800000"


def floats(values):
    return np.asarray(values, np.float32)


class TestCountedOnce:
    def test_a_constant_added_to_a_partial(self):
        body = (
            partial("s", "x")
            + """
        %ten = arith.constant dense<10.0> : !y
        %t = arith.addf %s, %ten : !y
        %y = strew.redistribute %t to <@mesh, [partial(sum)]> : !y"""
        )
        text = program("tp = 2", ["x: 10xf32 @ shard(0)"], ["y: f32 @ replicate"], body, s="f32")
        assert traffic(check_plans(text, [floats(range(10))], 55)) == [("all_reduce", 2, 4)]

    def test_the_init_of_a_reduction(self):
        body = reduce("y", "x", [0], init="10.0")
        text = program("tp = 2", ["x: 10xf32 @ shard(0)"], ["y: f32 @ replicate"], body)
        assert traffic(check_plans(text, [floats(range(10))], 55)) == [("all_reduce", 2, 4)]

    def test_the_bias_of_a_convolution(self):
        text = program(
            "tp = 2",
            ["x: 1x16x5x5xf32 @ shard(1)", "w: 3x16x3x3xf32 @ shard(1)", "b: 3xf32 @ replicate"],
            ["y: 1x3x3x3xf32 @ replicate"],
            """%e = tensor.empty() : !y
            %init = linalg.broadcast ins(%b : !b) outs(%e : !y) dimensions = [0, 2, 3]
            %y = linalg.conv_2d_nchw_fchw ins(%x, %w : !x, !w) outs(%init : !y) -> !y""",
        )
        x, w, b = draw(1, 16, 5, 5), draw(3, 16, 3, 3), floats([10, 20, 30])
        windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
        wanted = np.einsum("nchwij,fcij->nfhw", windows, w) + b[:, None, None]
        assert kinds(check_plans(text, [x, w, b], wanted)) == ["all_reduce"]


class TestPartialsThatMustNotPass:
    def test_a_max_of_a_sum(self):
        body = partial("s", "x") + reduce("y", "s", [0], "maximumf", LOWEST)
        text = program("tp = 2", ["x: 2x2xf32 @ shard(0)"], ["y: f32 @ replicate"], body, s="2xf32")
        assert traffic(check_plans(text, [floats([[1, 5], [5, 1]])], 6)) == [("all_reduce", 2, 8)]

    @pytest.mark.parametrize(
        ("cast", "element", "pieces"),
        [("fptosi", "i8", [0.6, 0.6]), ("truncf", "f16", [70000, -69999])],
    )
    def test_a_cast_to_a_smaller_type(self, cast, element, pieces):
        body = partial("s", "x") + f"%y = arith.{cast} %s : !s to !y"
        text = program(
            "tp = 2", ["x: 2xf32 @ shard(0)"], [f"y: {element} @ replicate"], body, s="f32"
        )
        assert traffic(check_plans(text, [floats(pieces)], 1)) == [("all_reduce", 2, 4)]

    def test_a_negated_max(self):
        body = partial("m", "x", "maximumf", LOWEST) + "%y = arith.negf %m : !y"
        text = program(
            "tp = 2", ["x: 2x2xf32 @ shard(0)"], ["y: 2xf32 @ replicate"], body, m="2xf32"
        )
        assert kinds(check_plans(text, [floats([[1, 5], [4, 2]])], [-4, -5])) == ["all_reduce"]

    def test_partial_sums_of_f16_travel_as_f32(self):
        text = program(
            "tp = 2",
            ["a: 1x32xf16 @ shard(1)", "b: 32x1xf16 @ shard(0)"],
            ["y: 1x1xf16 @ replicate"],
            "%y = strew.matmul %a, %b : (!a, !b) -> !y",
        )
        a, b = np.zeros((1, 32), np.float16), np.zeros((32, 1), np.float16)
        a[0, [0, 16, 17]], b[[0, 16, 17], 0] = [700, -700, 1], [100, 100, 1]
        assert traffic(check_plans(text, [a, b], [[1]])) == [("all_reduce", 2, 4)]


def test_replicate_becomes_partial_without_division():
    body = (
        partial("s", "x", "addi", "0")
        + """
    %p = strew.redistribute %r to <@mesh, [partial(sum)]> : !r
    %y = arith.addi %s, %p : !y"""
    )
    arguments = ["x: 8xi64 @ shard(0)", "r: i64 @ replicate"]
    text = program("tp = 4", arguments, ["y: i64 @ replicate"], body, s="i64")
    done = check_plans(text, [np.arange(8), np.int64(16777217)], 16777245, tolerance=0)
    assert traffic(done) == [("all_reduce", 4, 8)]


class TestUnevenReductions:
    @pytest.mark.parametrize(("rows", "mean"), [(3, 5.5), (1, 1.5)])
    def test_a_mean(self, rows, mean):
        body = (
            reduce("s", "x", [0, 1])
            + """
        %zero = arith.constant 0 : index
        %rows = tensor.dim %x, %zero : !x
        %integer = arith.index_cast %rows : index to i32
        %count = arith.sitofp %integer : i32 to f32
        %counts = tensor.splat %count : !s
        %columns = arith.constant dense<4.0> : !s
        %all = arith.mulf %counts, %columns : !s
        %y = arith.divf %s, %all : !s"""
        )
        text = program(
            "tp = 2", [f"x: {rows}x4xf32 @ shard(0)"], ["y: f32 @ replicate"], body, s="f32"
        )
        done = check_plans(text, [floats(range(4 * rows)).reshape(rows, 4)], mean)
        assert traffic(done) == [("all_reduce", 2, 4)]

    def test_a_max_with_an_empty_shard(self):
        body = reduce("y", "x", [0], "maximumf", LOWEST)
        text = program("tp = 4", ["x: 3xf32 @ shard(0)"], ["y: f32 @ replicate"], body)
        assert traffic(check_plans(text, [floats([-7, -2, -5])], -2)) == [("all_reduce", 4, 4)]


def test_a_nested_uneven_split_is_gathered_in_one_collective():
    arguments = ["x: 5x3xf32 @ shard(0), shard(0)"]
    text = program(
        "a = 2, b = 2", arguments, ["y: 5x3xf32 @ replicate, replicate"], "%y = arith.negf %x : !x"
    )
    x = floats(range(15)).reshape(5, 3)
    assert traffic(check_plans(text, [x], -x)) == [("all_gather", 4, 60)]


def test_axes_in_opposite_orders_on_the_contracted_dimension():
    text = program(
        "a = 2, b = 2",
        ["x: 2x64xf32 @ shard(1), shard(1)", "w: 64x3xf32 @ shard(0, groups = 2), shard(0)"],
        ["y: 2x3xf32 @ replicate, replicate"],
        "%y = strew.matmul %x, %w : (!x, !w) -> !y",
    )
    x, w = draw(2, 64), draw(64, 3)
    done = check_plans(text, [x, w], x @ w)
    assert kinds(done) == ["exchange", "all_reduce"]
    assert done.statistics["matmul_flops"] == 2 * 2 * 3 * 16


class TestIndicesAreGlobal:
    @pytest.mark.parametrize(
        "placement",
        ["shard(0)", "shard(0, groups = 3)", "shard(0, groups = [4, 8])", "shard(0, unit = 5)"],
    )
    def test_linalg_index(self, placement):
        add = """%i = linalg.index 0 : index
        %j = arith.index_cast %i : index to i64
        %r = arith.addi %a, %j : i64
        linalg.yield %r : i64"""
        body = generic("%y", "i->i", {"%x": "tensor<12xi64>"}, {"%x ": "tensor<12xi64>"}, add)
        text = program("tp = 4", [f"x: 12xi64 @ {placement}"], [f"y: 12xi64 @ {placement}"], body)
        assert not kinds(check_plans(text, [np.full(12, 100)], 100 + np.arange(12)))

    @pytest.mark.parametrize("size", ["7", "?"])
    def test_tensor_dim(self, size):
        body = """%zero = arith.constant 0 : index
        %negated = arith.negf %x : !x
        %size = tensor.dim %negated, %zero : !x
        %integer = arith.index_cast %size : index to i64
        %y = tensor.splat %integer : !y"""
        text = program("tp = 4", [f"x: {size}xf32 @ shard(0)"], ["y: 4xi64 @ shard(0)"], body)
        assert not kinds(check_plans(text, [draw(7)], [7] * 4))

    @pytest.mark.parametrize(
        ("predicate", "init", "wanted"),
        [
            ("ogt", LOWEST, [20, 0, 63]),
            ("oge", LOWEST, [50, 63, 63]),
            ("olt", "0x7F800000", [0, 0, 33]),
        ],
    )
    def test_argmax_and_its_ties(self, predicate, init, wanted):
        choose = f"""%i = linalg.index 1 : index
        %j = arith.index_cast %i : index to i64
        %better = arith.cmpf {predicate}, %a, %o0 : f32
        %value = arith.select %better, %a, %o0 : f32
        %place = arith.select %better, %j, %o1 : i64
        linalg.yield %value, %place : f32, i64"""
        outs = {"%values": "tensor<3xf32>", "%places": "tensor<3xi64>"}
        body = f"""%values = arith.constant dense<{init}> : tensor<3xf32>
        %places = arith.constant dense<0> : !y
        """ + generic("%best, %y", "ij->i,i", {"%x": "tensor<3x64xf32>"}, outs, choose)
        text = program("tp = 4", ["x: 3x64xf32 @ shard(1)"], ["y: 3xi64 @ replicate"], body)
        x = np.zeros((3, 64), np.float32)
        x[0, [20, 21, 50]], x[2, [33, 63]] = 9, [-1, 1]
        sent = traffic(check_plans(text, [x], wanted))
        # Values and places travel, and not the input.
        assert sent == [("all_gather", 4, 4 * 3 * (4 + 4))]

    @pytest.mark.parametrize("offset", [0, 14, 30, 60])
    def test_windows_at_a_run_time_offset(self, offset):
        text = program(
            "tp = 4",
            ["x: 64xf32 @ shard(0)", "u: 4xf32 @ replicate", "at: index"],
            ["read: 4xf32 @ replicate", "written: 64xf32 @ shard(0)"],
            """%read = tensor.extract_slice %x[%at] [4] [1] : !x to !u
            %written = tensor.insert_slice %u into %x[%at] [4] [1] : !u into !x""",
        )
        x, u = draw(64), draw(4)
        written = np.concatenate([x[:offset], u, x[offset + 4 :]])
        done = check_plans(text, [x, u, np.int64(offset)], x[offset : offset + 4], written)
        assert [size for _, _, size in traffic(done)] == [16]


class TestDataMoves:
    def test_a_view_across_shards(self):
        body = "%y = strew.view %x : (!x) -> !y"
        text = program("tp = 4", ["x: 12x8xf32 @ shard(1)"], ["y: 16x6xf32 @ shard(0)"], body)
        x = draw(12, 8)
        assert kinds(check_plans(text, [x], x.reshape(16, 6))) in (["all_to_all"], ["exchange"])

    @pytest.mark.parametrize("by", [1, 3])
    def test_a_rotation(self, by):
        body = f"""%head = tensor.extract_slice %x[0] [{by}] [1] : !x to !head
        %tail = tensor.extract_slice %x[{by}] [{4 - by}] [1] : !x to !tail
        %y = strew.cat %tail, %head dim = 0 : (!tail, !head) -> !y"""
        types = {"head": f"{by}xf32", "tail": f"{4 - by}xf32"}
        text = program("tp = 4", ["x: 4xf32 @ shard(0)"], ["y: 4xf32 @ shard(0)"], body, **types)
        done = check_plans(text, [floats(range(4))], np.roll(np.arange(4), -by))
        assert set(kinds(done)) == {"exchange"}


class TestLookups:
    def lookup(self, result, table, ids):
        read = f"""%row = arith.index_cast %a : i64 to index
        %column = linalg.index 1 : index
        %r = tensor.extract %{table}[%row, %column] : !{table}
        linalg.yield %r : f32"""
        return f"%{result}_empty = tensor.empty() : !y\n" + generic(
            f"%{result}",
            "i->ij",
            {f"%{ids}": "tensor<5xi64>"},
            {f"%{result}_empty": "tensor<5x8xf32>"},
            read,
        )

    ARGUMENTS = (
        "s: 61x8xf32 @ shard(0)",
        "t: 40x8xf32 @ shard(0)",
        "i: 5xi64 @ replicate",
        "j: 5xi64 @ replicate",
    )
    INPUTS = (draw(61, 8), draw(40, 8), np.array([0, 15, 16, 47, 60]), np.array([39, 0, 10, 9, 20]))

    def test_two_added(self):
        body = (
            self.lookup("p", "s", "i") + self.lookup("q", "t", "j") + "%y = arith.addf %p, %q : !y"
        )
        text = program("tp = 4", self.ARGUMENTS, ["y: 5x8xf32 @ replicate"], body)
        s, t, i, j = self.INPUTS
        assert traffic(check_plans(text, self.INPUTS, s[i] + t[j])) == [("all_reduce", 4, 160)]

    def test_one_used_twice(self):
        body = self.lookup("p", "s", "i") + "%y = math.exp %p : !y\n%z = arith.addf %p, %p : !y"
        text = program(
            "tp = 4", self.ARGUMENTS, ["y: 5x8xf32 @ replicate", "z: 5x8xf32 @ replicate"], body
        )
        s, _, i, _ = self.INPUTS
        assert traffic(check_plans(text, self.INPUTS, np.exp(s[i]), 2 * s[i])) == [
            ("all_reduce", 4, 160)
        ]


def test_a_view_after_an_uneven_gather():
    body = """%whole = strew.redistribute %x to <@mesh, [replicate]> : !x
    %y = strew.view %whole : (!x) -> !y"""
    text = program("tp = 4", ["x: 3x5xf32 @ shard(1)"], ["y: 15xf32 @ replicate"], body)
    x = draw(3, 5)
    assert kinds(check_plans(text, [x], x.ravel())) == ["all_gather"]


@pytest.mark.parametrize(("combiner", "init"), [("maximumf", LOWEST), ("minimumf", "0x7F800000")])
def test_nan_survives_a_reduction_over_ranks(combiner, init):
    body = reduce("y", "x", [1], combiner, init)
    text = program("tp = 4", ["x: 5x32xf32 @ shard(1)"], ["y: 5xf32 @ replicate"], body)
    x = np.ones((5, 32), np.float32)
    x[range(4), [3, 8, 23, 31]] = np.nan
    assert traffic(check_plans(text, [x], [np.nan] * 4 + [1])) == [("all_reduce", 4, 20)]


class TestNoCrash:
    def test_unused_arguments(self):
        arguments = ["placed: 3xf32 @ shard(0)", "open: 2x2xf32", "n: index", "x: 4xf32 @ shard(0)"]
        text = program("tp = 2", arguments, ["x: 4xf32 @ shard(0)"], "")
        assert not kinds(check_plans(text, [draw(3), draw(2, 2), np.int64(1), draw(4)], draw(4)))

    @pytest.mark.parametrize(
        ("placements", "cause"),
        [("shard(0), replicate", "one placement for each axis"), ("shard(1)", "out of range")],
    )
    def test_a_sharding_that_does_not_fit(self, placements, cause):
        text = program("tp = 2", [f"x: 4xf32 @ {placements}"], ["x: 4xf32"], "")
        with pytest.raises(RunError, match=f"status 1: .*program.mlir:3:17: error: .*{cause}"):
            run(text, [draw(4)])


if __name__ == "__main__":
    main(__file__)
