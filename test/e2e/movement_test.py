"""Views, cat, slices, factories and halos move as little as they can."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from test.conversion.harness import draw
from test.e2e.sharded import check_plans, kinds, main, program, traffic


def f32(shape):
    return "x".join([*map(str, shape), "f32"])


@pytest.mark.parametrize(
    ("mesh", "before", "given", "after", "wanted"),
    [
        ("x = 4", (8, 6), "shard(0)", (48,), "shard(0)"),
        ("x = 4", (3, 8), "shard(1)", (24,), "shard(0, groups = 3)"),
        ("x = 2", (25, 4), "shard(0)", (100,), "shard(0, unit = 4)"),
        ("x = 2", (100,), "shard(0, unit = 4)", (25, 4), "shard(0)"),
        ("x = 8", (16,), "shard(0)", (2, 4, 2), "split(2: shard(0), 4: shard(1))"),
        ("x = 4", (5, 1, 3), "shard(0)", (1, 5, 3, 1), "shard(1)"),
        ("x = 2, y = 2", (2, 6), "shard(0), shard(1)", (12,), "shard(0), shard(0)"),
        ("x = 2, y = 2", (2, 6), "shard(1), shard(0)", (12,), "shard(0, groups = 2), shard(0)"),
    ],
)
def test_a_view_keeps_what_placements_can_say(mesh, before, given, after, wanted):
    body = "%y = strew.view %x : (!x) -> !y"
    text = program(mesh, [f"x: {f32(before)} @ {given}"], [f"y: {f32(after)} @ {wanted}"], body)
    x = draw(*before)
    assert not kinds(check_plans(text, [x], x.reshape(after)))


@pytest.mark.parametrize(
    ("counts", "wanted"),
    [((1, 3), "shard(0)"), ((3, 1), "shard(0, groups = 3)"), ((2, 1, 1), "shard(1)")],
)
def test_repeat(counts, wanted):
    x = draw(8, 2)
    y = np.tile(x, counts)
    body = "%y = strew.repeat %x : (!x) -> !y"
    text = program("x = 4", ["x: 8x2xf32 @ shard(0)"], [f"y: {f32(y.shape)} @ {wanted}"], body)
    assert not kinds(check_plans(text, [x], y))


def test_complex_views():
    body = """%z = strew.view_as_complex %x : (!x) -> !z
    %squared = linalg.mul ins(%z, %z : !z, !z) outs(%z : !z) -> !z
    %y = strew.view_as_real %squared : (!z) -> !y"""
    text = program(
        "x = 4", ["x: 7x2xf32 @ shard(0)"], ["y: 7x2xf32 @ shard(0)"], body, z="7xcomplex<f32>"
    )
    x = draw(7, 2)
    assert not kinds(check_plans(text, [x], (x.view(np.complex64) ** 2).view(np.float32)))


def test_factories_are_made_at_their_local_size():
    body = """%half = arith.constant dense<0.5> : !y
    %iota = tensor.generate {
    ^bb0(%i: index):
      %integer = arith.index_cast %i : index to i32
      %float = arith.sitofp %integer : i32 to f32
      tensor.yield %float : f32
    } : !y
    %y = arith.addf %half, %iota : !y"""
    done = check_plans(
        program("x = 8", [], ["y: 8192xf32 @ shard(0)"], body), [], np.arange(8192) + 0.5
    )
    assert not kinds(done)
    assert done.statistics["allocated_bytes"] == 1024 * 4


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("%y = tensor.extract_slice %iota[5] [4000] [2] : !iota to !y", np.arange(5, 8005, 2)),
        ("%y = tensor.extract_slice %iota[%at] [4000] [1] : !iota to !y", np.arange(7, 4007)),
        (
            """%a = tensor.extract_slice %iota[9] [1] [1] : !iota to tensor<1xi32>
            %b = tensor.extract_slice %iota[0] [3999] [1] : !iota to tensor<3999xi32>
            %y = strew.cat %a, %b dim = 0 : (tensor<1xi32>, tensor<3999xi32>) -> !y""",
            np.r_[9, 0:3999],
        ),
        (
            """%square = strew.view %iota : (!iota) -> tensor<90x100xi32>
            %part = tensor.extract_slice %square[3, 1] [50, 80] [1, 1] : tensor<90x100xi32> to !part
            %y = strew.view %part : (!part) -> !y""",
            np.arange(9000).reshape(90, 100)[3:53, 1:81].ravel(),
        ),
    ],
)
def test_what_is_cut_from_a_factory_is_made_at_its_local_size(body, wanted):
    iota = """%iota = tensor.generate {
    ^bb0(%i: index):
      %integer = arith.index_cast %i : index to i32
      tensor.yield %integer : i32
    } : !iota
    """
    results = ["y: 4000xi32 @ shard(0)"]
    text = program("x = 8", ["at: index"], results, iota + body, iota="9000xi32", part="50x80xi32")
    done = check_plans(text, [np.int64(7)], wanted)
    assert not kinds(done)
    assert done.statistics["allocated_bytes"] < 600 * 4


class TestCat:
    def test_negative_dim_mixed_placements_and_empty_operands(self):
        text = program(
            "x = 4",
            [
                "a: 6x2xf32 @ shard(0)",
                "b: 6x3xf32 @ replicate",
                "c: 0xf32",
                "d: 6x0xf32 @ shard(1)",
            ],
            ["y: 6x7xf32 @ shard(0)"],
            "%y = strew.cat %a, %c, %b, %d, %a dim = -1 : (!a, !c, !b, !d, !a) -> !y",
        )
        a, b = draw(6, 2), draw(6, 3)
        assert not kinds(check_plans(text, [a, b, draw(0), draw(6, 0)], np.hstack([a, b, a])))

    @pytest.mark.parametrize(
        ("wanted", "sent"), [("shard(0, groups = [16, 8])", []), ("shard(0)", ["exchange"])]
    )
    def test_on_the_sharded_dimension(self, wanted, sent):
        text = program(
            "x = 4",
            ["a: 16x3xf32 @ shard(0)", "b: 8x3xf32 @ shard(0)"],
            [f"y: 24x3xf32 @ {wanted}"],
            "%y = strew.cat %a, %b dim = 0 : (!a, !b) -> !y",
        )
        a, b = draw(16, 3), draw(8, 3)
        assert kinds(check_plans(text, [a, b], np.vstack([a, b]))) == sent


@pytest.mark.parametrize(("start", "count", "stride"), [(1, 30, 1), (20, 9, 1), (3, 14, 2)])
def test_a_slice_of_the_sharded_dimension_is_one_exchange(start, count, stride):
    body = f"%y = tensor.extract_slice %x[{start}, 1] [{count}, 2] [{stride}, 1] : !x to !y"
    text = program("x = 4", ["x: 32x4xf32 @ shard(0)"], [f"y: {count}x2xf32 @ shard(0)"], body)
    x = draw(32, 4)
    assert kinds(check_plans(text, [x], x[start::stride, 1:3][:count])) == ["exchange"]


@pytest.mark.parametrize("placement", ["shard(0)", "shard(1)", "partial(sum)"])
@pytest.mark.parametrize("stride", ["-1", "%stride"])
def test_a_flip(placement, stride):
    body = f"%y = tensor.extract_slice %x[3, 0] [4, 6] [{stride}, 1] : !x to !y"
    text = program("x = 2", [f"x: 4x6xf32 @ {placement}", "stride: index"], ["y: 4x6xf32"], body)
    x = draw(4, 6)
    check_plans(text, [x, np.int64(-1)], x[::-1])


class TestHalos:
    ROW = 2 * 32 * 4

    @pytest.mark.parametrize("stride", [1, 2])
    def test_a_padded_convolution(self, stride):
        x, w = draw(1, 2, 64, 32), draw(3, 2, 3, 3)
        padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
        windows = sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::stride, ::stride]
        y = np.einsum("nchwij,fcij->nfhw", windows, w)
        body = f"""%zero = arith.constant 0.0 : f32
        %padded = tensor.pad %x low[0, 0, 1, 1] high[0, 0, 1, 1] {{
        ^bb0(%n: index, %c: index, %i: index, %j: index):
          tensor.yield %zero : f32
        }} : !x to !padded
        %init = arith.constant dense<0.0> : !y
        %y = linalg.conv_2d_nchw_fchw {{strides = dense<{stride}> : tensor<2xi64>}}
            ins(%padded, %w : !padded, !w) outs(%init : !y) -> !y"""
        arguments = ["x: 1x2x64x32xf32 @ shard(2)", "w: 3x2x3x3xf32 @ replicate"]
        text = program(
            "x = 4", arguments, [f"y: {f32(y.shape)} @ shard(2)"], body, padded="1x2x66x34xf32"
        )
        done = check_plans(text, [x, w], y)
        # A padded row from each neighbour that the windows reach.
        assert traffic(done) == [("exchange", 4, (3 - stride) * 2 * 34 * 4)]

    def test_pooling(self):
        body = """%window = tensor.empty() : tensor<3x3xf32>
        %init = arith.constant dense<0xFF800000> : !y
        %y = linalg.pooling_nchw_max ins(%x, %window : !x, tensor<3x3xf32>) outs(%init : !y) -> !y"""
        text = program(
            "x = 4", ["x: 1x2x64x32xf32 @ shard(2)"], ["y: 1x2x62x30xf32 @ shard(2)"], body
        )
        x = draw(1, 2, 64, 32)
        done = check_plans(text, [x], sliding_window_view(x, (3, 3), (2, 3)).max((-1, -2)))
        assert traffic(done) == [("exchange", 4, 2 * self.ROW)]


if __name__ == "__main__":
    main(__file__)
