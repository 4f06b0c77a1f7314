"""Along a sharded dimension, static or not, elements move in one exchange and never in a gather."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from test.conversion.harness import RunError, check, draw, run
from test.e2e.sharded import SLOW_LINKS, check_on, kinds, main, program, traffic

ROW = 3 * 4
INDICES = "".join(f"%c{number} = arith.constant {number} : index\n" for number in range(4))


def check_one_exchange(text, inputs, wanted):
    """Where latency is all that counts, and where bytes are. Gives the bytes."""
    assert kinds(check(text, inputs, wanted, flags=["--hardware=h100"])) == ["exchange"]
    [(kind, _, size)] = traffic(check_on(SLOW_LINKS, text, inputs, wanted))
    assert kind == "exchange"
    return size


def rows(name, count, placement="shard(0)"):
    return f"{name}: {count}x3xf32 @ {placement}"


def padding(x, padded, low, high, rank=2):
    indices = ", ".join(f"%i{dim}: index" for dim in range(rank))
    return f"""%value = arith.constant 2.0 : f32
    %{padded} = tensor.pad %{x} low[{low}] high[{high}] {{
    ^bb0({indices}):
      tensor.yield %value : f32
    }} : !{x} to !{padded}
    """


@pytest.mark.parametrize("placement", ["replicate", "shard(0)"])
class TestBadSizes:
    def test_a_negative_pad(self, placement):
        arguments = [rows("x", 8, placement), "low: index"]
        body = padding("x", "y", "%low, 0", "0, 0")
        text = program("tp = 2", arguments, [rows("y", "?", placement)], body)
        with pytest.raises(RunError, match="must not be negative"):
            run(text, [draw(8, 3), np.int64(-2)])

    @pytest.mark.parametrize("count", [3, 80])
    def test_parts_that_do_not_fill_a_cat(self, placement, count):
        body = "%y = tensor.concat dim(0) %a, %b : (!a, !b) -> !y"
        arguments = [rows(name, "?", placement) for name in "ab"]
        text = program("tp = 2", arguments, [rows("y", 10, placement)], body)
        with pytest.raises(RunError, match="must add up"):
            run(text, [draw(count, 3)] * 2)


class TestDynamicSizes:
    @pytest.mark.parametrize(("first", "second"), [(9, 6), (0, 5), (0, 0)])
    @pytest.mark.parametrize("ranks", [2, 4])
    def test_cat(self, first, second, ranks):
        body = "%y = strew.cat %a, %b, %c dim = 0 : (!a, !b, !c) -> !y"
        arguments = [rows("a", "?"), rows("b", 2), rows("c", "?")]
        text = program(f"x = {ranks}", arguments, [rows("y", "?")], body)
        parts = [draw(first, 3), draw(2, 3), draw(second, 3, seed=1)]
        check_one_exchange(text, parts, np.vstack(parts))

    def test_a_token_joins_a_cache(self):
        body = "%y = strew.cat %a, %b dim = 0 : (!a, !b) -> !y"
        text = program("x = 4", [rows("a", "?"), rows("b", 1, "replicate")], [rows("y", "?")], body)
        parts = [draw(30, 3), draw(1, 3)]
        assert check_one_exchange(text, parts, np.vstack(parts)) == ROW

    def test_cat_where_only_one_operand_knows_the_other_size(self):
        body = "%y = tensor.concat dim(0) %a, %b : (!a, !b) -> !y"
        text = program("x = 4", ["a: 7x?xf32 @ shard(0)", rows("b", 6)], [rows("y", 13)], body)
        parts = [draw(7, 3), draw(6, 3)]
        check_one_exchange(text, parts, np.vstack(parts))

    @pytest.mark.parametrize(("size", "low"), [(14, 1), (0, 3), (5, 0)])
    def test_pad(self, size, low):
        body = padding("x", "y", "%low, 0", "1, 0")
        text = program("x = 4", [rows("x", "?"), "low: index"], [rows("y", "?")], body)
        x = draw(size, 3)
        wanted = np.pad(x, [(low, 1), (0, 0)], constant_values=2)
        check_one_exchange(text, [x, np.int64(low)], wanted)

    @pytest.mark.parametrize(("start", "count", "stride"), [(1, 15, 1), (3, 0, 1), (2, 5, 3)])
    def test_slice(self, start, count, stride):
        body = f"%y = tensor.extract_slice %x[%i, 0] [%n, 3] [{stride}, 1] : !x to !y"
        text = program("x = 4", [rows("x", "?"), "i: index", "n: index"], [rows("y", "?")], body)
        x = draw(16, 3)
        check_one_exchange(text, [x, np.int64(start), np.int64(count)], x[start::stride][:count])

    def test_each_iteration_has_its_own_offset(self):
        body = f"""{INDICES}%y = scf.for %i = %c0 to %c3 step %c1 iter_args(%sum = %z) -> !y {{
          %part = tensor.extract_slice %x[%i, 0] [14, 3] [1, 1] : !x to !y
          %squares = arith.mulf %part, %part : !y
          %next = arith.addf %sum, %squares : !y
          scf.yield %next : !y
        }}"""
        text = program("x = 4", [rows("x", 16), rows("z", 14)], [rows("y", 14)], body)
        x, z = draw(16, 3), draw(14, 3)
        done = check_on(SLOW_LINKS, text, [x, z], z + sum(x[i : i + 14] ** 2 for i in range(3)))
        assert traffic(done) == [("exchange", 4, i * ROW) for i in range(3)]


@pytest.mark.parametrize("offset", ["6", "%i"])
@pytest.mark.parametrize(("size", "count"), [(32, 20), ("?", 20), ("?", "%n")])
def test_a_sharded_update_goes_only_where_it_belongs(offset, size, count):
    body = f"%y = tensor.insert_slice %u into %x[{offset}, 0] [{count}, 3] [1, 1] : !u into !x"
    arguments = [rows("x", size), rows("u", "?" if count == "%n" else 20), "i: index", "n: index"]
    text = program("x = 4", arguments, [rows("y", size)], body)
    x, u = draw(32, 3), draw(20, 3)
    wanted = np.vstack([x[:6], u, x[26:]])
    assert check_one_exchange(text, [x, u, np.int64(6), np.int64(20)], wanted) == 3 * ROW


@pytest.mark.parametrize("placement", ["shard(0)", "shard(0, unit = 4)", "shard(0, groups = 3)"])
def test_a_strided_update(placement):
    body = "%y = tensor.insert_slice %u into %x[2, 0] [12, 3] [3, 1] : !u into !x"
    text = program("x = 4", [rows("x", 37), rows("u", 12, placement)], [rows("y", 37)], body)
    x, u = draw(37, 3), draw(12, 3)
    wanted = x.copy()
    wanted[2::3] = u
    check_one_exchange(text, [x, u], wanted)


@pytest.mark.parametrize("declared", ["%stride", None])
@pytest.mark.parametrize(("start", "stride"), [(2, 3), (20, 1), (36, -3), (12, -1)])
def test_an_update_with_any_stride_leaves_its_destination_in_place(declared, start, stride):
    box = f"[%start, 0] [12, 3] [{declared or stride}, 1]"
    arguments = [rows("x", 37), rows("u", 12, "replicate"), "start: index", "stride: index"]
    body = f"%y = tensor.insert_slice %u into %x{box} : !u into !x"
    text = program("x = 4", arguments, [rows("y", 37)], body)
    x, u = draw(37, 3), draw(12, 3)
    wanted = x.copy()
    wanted[start + stride * np.arange(12)] = u
    assert kinds(check(text, [x, u, np.int64(start), np.int64(stride)], wanted)) == []


@pytest.mark.parametrize("size", [16, "?"])
@pytest.mark.parametrize(("by", "sent"), [(1, 1), (7, 4), (15, 1)])
def test_a_roll(size, by, sent):
    rest = "%rest" if size == "?" else 16 - by
    body = f"""{INDICES}%n = tensor.dim %x, %c0 : !x
    %by = arith.constant {by} : index
    %rest = arith.subi %n, %by : index
    %head = tensor.extract_slice %x[0, 0] [{rest}, 3] [1, 1] : !x to !head
    %tail = tensor.extract_slice %x[{rest}, 0] [{by}, 3] [1, 1] : !x to !tail
    %y = strew.cat %tail, %head dim = 0 : (!tail, !head) -> !y"""
    head = f"{'?' if size == '?' else rest}x3xf32"
    text = program(
        "x = 4", [rows("x", size)], [rows("y", size)], body, head=head, tail=f"{by}x3xf32"
    )
    x = draw(16, 3)
    assert check_one_exchange(text, [x], np.roll(x, by, 0)) == sent * ROW


@pytest.mark.parametrize("wanted", ["shard(0)", "shard(0, unit = 4)"])
def test_a_cat_of_units(wanted):
    unit = "shard(0, unit = 4)"
    body = "%y = strew.cat %a, %b dim = 0 : (!a, !b) -> !y"
    text = program(
        "x = 4", [rows("a", 20, unit), rows("b", 24, unit)], [rows("y", 44, wanted)], body
    )
    parts = [draw(20, 3), draw(24, 3)]
    check_one_exchange(text, parts, np.vstack(parts))


def test_a_replicated_slice_sends_only_itself():
    body = "%y = tensor.extract_slice %x[9, 0] [2, 3] [1, 1] : !x to !y"
    text = program("x = 4", [rows("x", 32)], [rows("y", 2, "replicate")], body)
    x = draw(32, 3)
    done = check(text, [x], x[9:11], flags=["--hardware=h100"])
    assert traffic(done) == [("exchange", 4, 3 * 2 * ROW)]


@pytest.mark.parametrize(("steps", "declared"), [(64, 64), (61, 61), (64, "?"), (2, "?")])
@pytest.mark.parametrize("stride", [1, 2])
def test_the_windows_of_a_weight_gradient_slide_with_its_sum(steps, declared, stride):
    size = stride * (steps - 1) + 3
    body = f"""%zeros = arith.constant dense<0.0> : !y
    %y = linalg.generic {{iterator_types = ["parallel", "parallel", "reduction"],
        indexing_maps = [affine_map<(tap, c, i) -> ({stride} * i + tap, c)>,
                         affine_map<(tap, c, i) -> (i, c)>, affine_map<(tap, c, i) -> (tap, c)>]}}
        ins(%x, %g : !x, !g) outs(%zeros : !y) {{
    ^bb0(%a: f32, %b: f32, %sum: f32):
      %term = arith.mulf %a, %b : f32
      %next = arith.addf %sum, %term : f32
      linalg.yield %next : f32
    }} -> !y"""
    arguments = [rows("x", "?" if declared == "?" else size), rows("g", declared)]
    text = program("x = 4", arguments, [rows("y", 3, "replicate")], body)
    x, g = draw(size, 3), draw(steps, 3)
    wanted = np.einsum("ict,ic->tc", sliding_window_view(x, 3, 0)[::stride], g)
    assert kinds(check_on(SLOW_LINKS, text, [x, g], wanted)) == ["exchange", "all_reduce"]


class TestHalos:
    @staticmethod
    def pooled(size, prepare, wide):
        """Sums of three neighbours of %wide, which is two longer than %x."""
        body = f"""{INDICES}{prepare}
        %n = tensor.dim %x, %c1 : !x
        %zero = arith.constant 0.0 : f32
        %init = tensor.splat %zero{"[%n]" if size == "?" else ""} : !y
        %window = tensor.empty() : tensor<3xf32>
        %y = linalg.pooling_nwc_sum ins(%wide, %window : !wide, tensor<3xf32>) outs(%init : !y) -> !y"""
        arguments = [f"x: 1x{size}x1xf32 @ shard(1)", "state: 1x2x1xf32 @ shard(1)"]
        text = program(
            "x = 4", arguments, [f"y: 1x{size}x1xf32 @ shard(1)"], body,
            wide=f"1x{'?' if size == '?' else 18}x1xf32",
        )  # fmt: skip
        x, state = draw(1, 16, 1), draw(1, 2, 1)
        return check_one_exchange(
            text, [x, state], sliding_window_view(wide(x, state), 3, 1).sum(-1)
        )

    @pytest.mark.parametrize("size", [16, "?"])
    def test_after_a_pad(self, size):
        def wide(x, _):
            return np.pad(x, [(0, 0), (1, 1), (0, 0)], constant_values=2)

        assert self.pooled(size, padding("x", "wide", "0, 1, 0", "0, 1, 0", 3), wide) == 2 * 4

    @pytest.mark.parametrize("size", [16, "?"])
    def test_after_a_cat(self, size):
        prepare = "%wide = strew.cat %state, %x dim = 1 : (!state, !x) -> !wide"
        assert self.pooled(size, prepare, lambda x, state: np.hstack([state, x])) == 3 * 4


if __name__ == "__main__":
    main(__file__)
