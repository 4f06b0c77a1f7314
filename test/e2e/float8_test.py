"""The 8-bit floats, beside ml_dtypes."""

import json
import struct

import ml_dtypes
import numpy as np
import pytest

from test.conversion.harness import ELEMENTS, RunError, call, generic, run
from test.e2e.sharded import main, program, reduce

EACH = pytest.mark.parametrize("f8", ["f8E4M3FN", "f8E5M2"])


def all_values(f8):
    return np.arange(256, dtype=np.uint8).view(ELEMENTS[f8])


def around_midpoints(f8, wide):
    """Every value, every tie and its neighbours, and what lies beyond the range."""
    values = all_values(f8)[:128].astype(wide)
    values = values[np.isfinite(values)]
    steps = np.diff(values)
    ties = values + np.append(steps, steps[-1]) / 2
    info = ml_dtypes.finfo(wide)
    odd = np.array([np.inf, np.nan, info.max, info.smallest_subnormal], wide)
    sides = [np.nextafter(ties, np.array(side, wide)) for side in (0, np.inf)]
    sizes = np.concatenate([values, ties, *sides, odd])
    return np.concatenate([sizes, -sizes])


def rounded(values, f8):
    """Once, also from f64, which ml_dtypes may round to f32 first."""
    with np.errstate(all="ignore"):
        values = np.asarray(values, np.float64)
        near = values.astype(np.float32)
        is_even = near.view(np.uint32) % 2 == 0
        toward = np.where(values > near, np.inf, -np.inf).astype(np.float32)
        return np.where((near != values) & is_even, np.nextafter(near, toward), near).astype(
            ELEMENTS[f8]
        )


def assert_same(got, wanted):
    """Bit for bit, except for which NaN it is."""
    assert got.dtype == wanted.dtype
    with np.errstate(invalid="ignore"):
        got, wanted = got.astype(np.float64), wanted.astype(np.float64)
    np.testing.assert_array_equal(got, wanted)
    np.testing.assert_array_equal(*(np.signbit(x[~np.isnan(x)]) for x in (got, wanted)))


def draw8(f8, *shape):
    return np.random.default_rng(shape).integers(-6, 7, shape).astype("f").astype(ELEMENTS[f8])


@EACH
def test_conversions(f8):
    wide = ["f16", "bf16", "f32", "f64"]
    inputs = [around_midpoints(f8, ELEMENTS[each]) for each in wide]
    counts = np.arange(-70000, 70000, 8, dtype=np.int32)
    text = program(
        "tp = 3",
        [
            *(f"{w}: {x.size}x{w} @ shard(0)" for w, x in zip(wide, inputs, strict=True)),
            f"all: 256x{f8} @ shard(0)",
            f"counts: {counts.size}xi32",
        ],
        [
            *(f"from_{w}: {x.size}x{f8} @ replicate" for w, x in zip(wide, inputs, strict=True)),
            *(f"to_{w}: 256x{w}" for w in wide),
            f"counted: {counts.size}x{f8}",
            "bits: 256xi8",
        ],
        "".join(
            f"%from_{w} = arith.truncf %{w} : !{w} to !from_{w}\n"
            f"%to_{w} = arith.extf %all : !all to !to_{w}\n"
            for w in wide
        )
        + "%counted = arith.sitofp %counts : !counts to !counted\n"
        + "%bits = arith.bitcast %all : !all to !bits",
    )
    with np.errstate(invalid="ignore"):
        wanted = [rounded(x, f8) for x in inputs]
        wanted += [all_values(f8).astype("f").astype(ELEMENTS[w]) for w in wide]
    wanted += [rounded(counts, f8), all_values(f8).view(np.int8)]
    results = run(text, [*inputs, all_values(f8), counts], len(wanted)).results
    for got, want in zip(results, wanted, strict=True):
        assert_same(got, want)


@EACH
def test_arithmetic_on_every_pair_rounds_once(f8):
    a, b = np.meshgrid(all_values(f8), all_values(f8))
    ops = {"addf": np.add, "mulf": np.multiply, "divf": np.divide}
    shape = f"256x256x{f8}"
    text = program(
        "tp = 2",
        [f"a: {shape} @ shard(0)", f"b: {shape} @ shard(1)"],
        [*(f"{op}: {shape}" for op in [*ops, "least", "root", "scaled"])],
        "".join(f"%{op} = arith.{op} %a, %b : !a\n" for op in ops)
        + """%less = arith.cmpf olt, %a, %b : !a
        %least = arith.select %less, %a, %b : tensor<256x256xi1>, !a
        %root = math.sqrt %a : !a
        %factor = arith.constant dense<1.5> : !a
        %scaled = arith.mulf %mulf, %factor : !a""",
    )
    results = run(text, [a, b], len(ops) + 3).results
    with np.errstate(all="ignore"):
        x, y = a.astype(np.float64), b.astype(np.float64)
        wanted = [op(x, y) for op in ops.values()]
        wanted += [np.where(x < y, x, y), np.sqrt(x), rounded(x * y, f8).astype("d") * 1.5]
    for got, want in zip(results, wanted, strict=True):
        assert_same(got, rounded(want, f8))


@EACH
def test_reductions_lose_no_terms_and_need_no_infinity(f8):
    x = np.full((600, 5), -0.5, np.float32).astype(ELEMENTS[f8])
    x[:, 1], x[7, 2], x[599, 3] = draw8(f8, 600), np.nan, -0.25
    # One rank's piece is far out of range, and the sum is not.
    most = ml_dtypes.finfo(x.dtype).max
    x[:, 4], x[:100, 4], x[500:, 4] = 0, most, -most
    text = program(
        "tp = 3",
        [f"x: 600x5x{f8} @ shard(0)", f"few: 2x5x{f8} @ shard(0)"],
        [f"{name}: 5x{f8} @ {placement}" for name, placement in
         {"sum": "replicate", "max": "replicate", "min": "shard(0)", "top": "partial(max)"}.items()],
        reduce("sum", "x", [0])
        + reduce("max", "x", [0], "maximumf", "-448.0")
        + reduce("min", "x", [0], "minimumf", "448.0")
        + reduce("top", "few", [0], "maximumf", "-448.0"),
    )  # fmt: skip
    wide = x.astype(np.float64)
    wanted = [wide.sum(0), wide.max(0), wide.min(0), wide[:2].max(0)]
    for got, want in zip(run(text, [x, x[:2]], 4).results, wanted, strict=True):
        assert_same(got, rounded(want, f8))


@EACH
def test_products_sum_in_f32_and_round_before_their_users(f8):
    a, b = draw8(f8, 9, 50), draw8(f8, 50, 6)
    text = program(
        "tp = 4",
        [f"a: ?x50x{f8} @ shard(1)", f"b: 50x6x{f8} @ shard(0)", "c: ?x50xf32"],
        ["wide: ?x6xf32", "half: ?x6xf16", "again: ?x6xf32", "mixed: ?x6xf32", f"dot: {f8}"],
        f"""%wide = strew.matmul %a, %b : (!a, !b) -> !wide
        %half = strew.matmul %a, %b : (!a, !b) -> !half
        %narrow = strew.matmul %a, %b : (!a, !b) -> tensor<?x6x{f8}>
        %again = arith.extf %narrow : tensor<?x6x{f8}> to !again
        %mixed = linalg.matmul ins(%c, %b : !c, !b) outs(%wide : !wide) -> !mixed
        %small = tensor.extract_slice %b[0, 0] [20, 1] [1, 1] : !b to tensor<20x{f8}>
        %dot = strew.matmul %small, %small : (tensor<20x{f8}>, tensor<20x{f8}>) -> !dot""",
    )
    x, y = a.astype(np.float32), b.astype(np.float32)
    wanted = [x @ y, (x @ y).astype("e"), rounded(x @ y, f8).astype("f"), 1.25 * x @ y]
    wanted.append(rounded(y[:20, 0] @ y[:20, 0], f8))
    for got, want in zip(run(text, [a, b, x / 4], 5).results, wanted, strict=True):
        assert_same(got, want)


@EACH
def test_constants_scalars_lookups_and_searches(f8):
    table, ids = all_values(f8), np.arange(256, dtype=np.int32)[::-1].copy()
    scores = draw8(f8, 4, 30)
    scores[0] = ml_dtypes.finfo(scores.dtype).min
    lookup = f"""%at = arith.index_cast %a : i32 to index
        %found = tensor.extract %table[%at] : !table
        linalg.yield %found : {f8}"""
    search = f"""%j = linalg.index 1 : index
        %at = arith.index_cast %j : index to i32
        %wins = arith.cmpf ogt, %a, %o0 : {f8}
        %best = arith.select %wins, %a, %o0 : {f8}
        %where = arith.select %wins, %at, %o1 : i32
        linalg.yield %best, %where : {f8}, i32"""
    text = program(
        "tp = 4",
        ["ids: 256xi32", f"scores: 4x30x{f8} @ shard(1)"],
        [f"rows: 256x{f8}", f"padded: 4x33x{f8}", f"top: 4x{f8}", "argmax: 4xi32"],
        f"""%whole = arith.constant dense<"0x{table.tobytes().hex()}"> : !table
        %table = strew.redistribute %whole to <@mesh, [shard(0)]> : !table
        %empty = tensor.empty() : !rows
        %c0 = arith.constant 0 : index
        %lowest = tensor.extract %scores[%c0, %c0] : !scores
        %padded = tensor.pad %scores low[0, 2] high[0, 1] {{
        ^bb0(%i: index, %k: index):
          tensor.yield %lowest : {f8}
        }} : !scores to !padded
        %start = tensor.splat %lowest : !top
        %zeros = arith.constant dense<0> : !argmax\n"""
        + generic(
            "%rows", "i->i", {"%ids": "tensor<256xi32>"}, {"%empty": f"tensor<256x{f8}>"}, lookup
        )
        + generic(
            "%top, %argmax",
            "ij->i,i",
            {"%scores": f"tensor<4x30x{f8}>"},
            {"%start": f"tensor<4x{f8}>", "%zeros": "tensor<4xi32>"},
            search,
        ),
        table=f"256x{f8}",
    )
    wide = scores.astype(np.float32)
    padded = np.pad(wide, [(0, 0), (2, 1)], constant_values=wide[0, 0])
    wanted = [table[ids], rounded(padded, f8), rounded(wide.max(1), f8), wide.argmax(1).astype("i")]
    for got, want in zip(run(text, [ids, scores], 4).results, wanted, strict=True):
        assert_same(got, want)


def identity(element, size):
    shape = f"{size}x{element}"
    body = "%y = strew.redistribute %x to <@mesh, [replicate]> : !x"
    return program("tp = 3", [f"x: {shape} @ shard(0)"], [f"y: {shape}"], body)


@EACH
def test_files_of_another_width_are_converted(f8):
    x = around_midpoints(f8, np.float64)
    assert_same(run(identity(f8, x.size), [x]).results[0], rounded(x, f8))
    assert_same(run(identity("f32", 256), [all_values(f8)]).results[0], all_values(f8).astype("f"))


@pytest.mark.parametrize(("f8", "name"), [("f8E4M3FN", "F8_E4M3"), ("f8E5M2", "F8_E5M2")])
def test_every_format_keeps_every_bit(f8, name, tmp_path):
    data = all_values(f8).tobytes()
    (tmp_path / "p.mlir").write_text(identity(f8, 256))
    np.savez(tmp_path / "in.npz", x=all_values(f8))
    header = json.dumps({"x": {"dtype": name, "shape": [256], "data_offsets": [0, 256]}}).encode()
    (tmp_path / "in.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + data)
    for flag, source, target in [
        ("weights", "in.npz", "out.safetensors"),
        ("weights", "in.safetensors", "out.npy"),
        ("input", "out.npy", "again.npy"),
    ]:
        files = [f"--{flag}={tmp_path / source}", f"--output={tmp_path / target}"]
        done = call("strew-run", tmp_path / "p.mlir", *files)
        assert done.returncode == 0 and "converting" not in done.stderr + done.stdout, done.stderr
        assert (tmp_path / target).read_bytes().endswith(data)
    assert f'"dtype":"{name}"'.encode() in (tmp_path / "out.safetensors").read_bytes()


@EACH
def test_check_on_random_inputs(f8):
    text = program(
        "tp = 4",
        ["x: 32x64xf32 @ shard(1)", f"w: 64x64x{f8} @ shard(0)"],
        [f"y: 32x64x{f8}"],
        """%wide = arith.extf %w : !w to tensor<64x64xf32>
        %h = strew.matmul %x, %wide : (!x, tensor<64x64xf32>) -> !x
        %q = arith.truncf %h : !x to !y
        %p = strew.matmul %q, %w : (!y, !w) -> !y
        %y = math.tanh %p : !y""",
    )
    y = run(text, [], flags=["--check"]).results[0].astype(np.float32)
    assert np.isfinite(y).all() and len(np.unique(y)) > 10


def test_other_narrow_floats_are_refused():
    with pytest.raises(RunError, match=r"program.mlir:4:\d+: error: .*'f8E4M3FNUZ'"):
        run(identity("f8E4M3FNUZ", 4), [])


if __name__ == "__main__":
    main(__file__)
