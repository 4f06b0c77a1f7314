"""strew-run --check finds every real disagreement, and excuses all that rounding explains."""

import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

STREW_RUN = Path(os.environ["STREW_BIN"], "strew-run").absolute()
TYPES = {"f64": np.float64, "f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
SHARDED = "{strew.sharding = #strew.sharding<@mesh, [shard(0)]>}"
REPLICATED = "{strew.sharding = #strew.sharding<@mesh, [replicate]>}"


def check(folder, text, inputs, *flags):
    (folder / "program.mlir").write_text(text)
    for number, array in enumerate(inputs):
        np.save(folder / f"{number}.npy", array)
    files = [f"--input={number}.npy" for number in range(len(inputs))]
    command = [STREW_RUN, "program.mlir", "--check", *files, *flags]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)


def assert_excused(done):
    """The results must really differ, or the test would show nothing."""
    assert done.returncode == 0, done.stderr
    assert "which rounding explains" in done.stdout


def assert_found(done):
    assert done.returncode == 1, done.stdout
    assert "differs from the unsharded program" in done.stderr and "at [2] rank 1" in done.stderr


def disagreeing(element, arguments, body):
    """Each rank passes off its own half of %x as the replicated %y."""
    return f"""strew.mesh @mesh [dp = 2]
!row = tensor<8x{element}>
func.func @main(%x: tensor<16x{element}>, {arguments}) -> (!row {REPLICATED}) {{
  %y = strew.local %x from [#strew.sharding<@mesh, [shard(0)]>]
      to [#strew.sharding<@mesh, [replicate]>] : (tensor<16x{element}>) -> !row {{
  ^bb0(%piece: !row):
    strew.yield %piece : !row
  }}
  {body}
  return %z : !row
}}"""


def halves(element, values, share):
    """Two halves that differ only in element 2."""
    x = np.tile(values, 2)
    x[10] *= 1 + share
    return x.astype(TYPES[element])


@pytest.mark.parametrize(
    ("element", "low", "share"),
    [
        ("f64", -1e300, 1e-12),
        ("f32", -1e9, 1e-4),
        ("f32", -np.inf, 1e-4),
        ("f32", np.finfo(np.float32).min, 1e-4),
        ("bf16", -1e9, 0.15),
        ("f16", -65504, 0.02),
    ],
)
def test_finds_a_disagreement_beside_a_mask(tmp_path, element, low, share):
    text = disagreeing(element, "%mask: !row", "%z = arith.addf %y, %mask : !row")
    mask = np.array([0.25] * 7 + [low], TYPES[element])
    assert_found(check(tmp_path, text, [halves(element, np.linspace(0.6, 1.3, 8), share), mask]))


@pytest.mark.parametrize(("element", "share"), [("f32", 1e-4), ("bf16", 0.2)])
def test_finds_a_disagreement_among_far_larger_values(tmp_path, element, share):
    text = disagreeing(element, "%gain: !row", "%z = arith.mulf %y, %gain : !row")
    x = halves(element, np.logspace(-20, 30, 8), share)
    assert_found(check(tmp_path, text, [x, np.full(8, 0.7, TYPES[element])]))


@pytest.mark.parametrize(("element", "share"), [("f32", 1e-3), ("bf16", 0.5)])
def test_a_mask_that_a_sum_makes_is_exact(tmp_path, element, share):
    body = f"""%seen = strew.einsum "bn->n" %hits : (tensor<4x8x{element}>) -> !row
  %one = arith.constant dense<1.0> : !row
  %low = arith.constant dense<-1.0e9> : !row
  %hidden = arith.subf %one, %seen : !row
  %mask = arith.mulf %hidden, %low : !row
  %scores = arith.addf %y, %mask : !row
  %z = math.exp %scores : !row"""
    text = disagreeing(element, f"%hits: tensor<4x8x{element}> {SHARDED}", body)
    x = halves(element, np.linspace(0.6, 1.3, 8), share)
    assert_found(check(tmp_path, text, [x, np.eye(4, 8).astype(TYPES[element])]))


def test_a_narrow_argument_does_not_blur_a_wide_result(tmp_path):
    body = """%wide = arith.extf %bias : tensor<8xbf16> to !row
  %z = arith.addf %y, %wide : !row"""
    x = halves("f32", np.linspace(0.6, 1.3, 8), 1e-4)
    text = disagreeing("f32", "%bias: tensor<8xbf16>", body)
    assert_found(check(tmp_path, text, [x, np.full(8, 0.3, ml_dtypes.bfloat16)]))


def summing(element, body, result="!row", how='%y = strew.einsum "kn->n" %x : (!all) -> !row'):
    """%y is a sum over rows that four ranks share."""
    return f"""strew.mesh @mesh [dp = 4]
!all = tensor<?x512x{element}>
!row = tensor<512x{element}>
func.func @main(%x: !all {SHARDED}) -> {result} {{
  {how}
  {body}
  return %z : {result}
}}"""


def cancelling(element, rows=256):
    """The first ranks' pieces are large, and the last ranks' take them away again."""
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 2, (rows // 2, 512)).astype(TYPES[element])
    return np.concatenate([x, -x[rng.permutation(rows // 2)]])


@pytest.mark.parametrize("element", ["f64", "f32", "bf16"])
def test_excuses_cancellation(tmp_path, element):
    text = summing(element, "%z = arith.negf %y : !row")
    assert_excused(check(tmp_path, text, [cancelling(element)]))


@pytest.mark.parametrize(
    ("body", "result"),
    [
        ("%r = math.absf %y : !row\n%z = arith.divf %y, %r : !row", "!row"),
        ("%z = math.log %y : !row", "!row"),
        (
            "%o = arith.constant dense<0.0> : !row\n%z = arith.cmpf ogt, %y, %o : !row",
            "tensor<512xi1>",
        ),
    ],
    ids=["direction", "not_a_number", "comparison"],
)
def test_excuses_what_magnifies_it(tmp_path, body, result):
    assert_excused(check(tmp_path, summing("f32", body, result), [cancelling("f32")]))


def test_excuses_a_tie_in_an_argmax(tmp_path):
    body = """%low = arith.constant dense<0xFF800000> : tensor<f32>
  %first = arith.constant dense<0> : tensor<i64>
  %best, %z = linalg.generic {iterator_types = ["reduction"],
      indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> ()>, affine_map<(i) -> ()>]}
      ins(%y : !row) outs(%low, %first : tensor<f32>, tensor<i64>) {
  ^bb0(%e: f32, %most: f32, %at: i64):
    %i = linalg.index 0 : index
    %here = arith.index_cast %i : index to i64
    %wins = arith.cmpf ogt, %e, %most : f32
    %a = arith.select %wins, %e, %most : f32
    %b = arith.select %wins, %here, %at : i64
    linalg.yield %a, %b : f32, i64
  } -> (tensor<f32>, tensor<i64>)"""
    assert_excused(check(tmp_path, summing("f32", body, "tensor<i64>"), [cancelling("f32")]))


def test_excuses_complex_products(tmp_path):
    how = '%y = strew.einsum "kn,kn->n" %x, %x : (!all, !all) -> !row'
    text = summing("complex<f32>", "%z = strew.barrier %y : !row", how=how)
    x = np.random.default_rng(0).standard_normal((256, 1024), np.float32).view(np.complex64)
    assert_excused(check(tmp_path, text, [x]))


def test_a_loop_that_converges_ends_despite_the_noise(tmp_path):
    body = """%half = arith.constant dense<0.3> : !row
  %z = scf.while (%h = %y) : (!row) -> !row {
    %kept = arith.mulf %h, %half : !row
    %next = arith.addf %kept, %y : !row
    %step = arith.subf %next, %h : !row
    %size = strew.einsum "n,n->" %step, %step : (!row, !row) -> tensor<f32>
    %moved = tensor.extract %size[] : tensor<f32>
    %zero = arith.constant 0.0 : f32
    %goes = arith.cmpf ogt, %moved, %zero : f32
    scf.condition(%goes) %next : !row
  } do {
  ^bb0(%h: !row):
    scf.yield %h : !row
  }"""
    assert_excused(check(tmp_path, summing("f32", body), [cancelling("f32")]))


@pytest.mark.parametrize("seed", [2, 4, 11])
def test_adam_passes_though_it_divides_by_tiny_roots(tmp_path, seed):
    text = Path("examples/adam_step.mlir").read_text()
    assert_excused(check(tmp_path, text, [], f"--seed={seed}"))


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, "-q", "-p", "no:cacheprovider", *sys.argv[1:]]))
