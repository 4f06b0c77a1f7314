"""A program is compiled once, and strew-run runs the library at any size."""

import json

import numpy as np
import pytest

from test.conversion.harness import call, draw
from test.e2e.sharded import main, program, reduce

BODY = """%zero = arith.constant 0 : index
%one = arith.constant 1 : index
%batch = tensor.dim %x, %zero : !x
%tokens = tensor.dim %x, %one : !x
%rows = strew.view %x : (!x) -> tensor<?x8xf32>
%h = strew.matmul %rows, %up : (tensor<?x8xf32>, !up) -> tensor<?x12xf32>
%t = math.tanh %h : tensor<?x12xf32>
%p = strew.matmul %t, %down : (tensor<?x12xf32>, !down) -> tensor<?x8xf32>
%y = strew.view %p sizes(%batch, %tokens) : (tensor<?x8xf32>) -> !y
""" + reduce("total", "y", [0, 1])


@pytest.fixture(scope="module", params=["replicate", "shard(0)", "shard(1)"])
def library(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    stream = f"?x?x8xf32 @ {request.param}, replicate"
    weights = ["up: 8x12xf32 @ replicate, shard(1)", "down: 12x8xf32 @ replicate, shard(0)"]
    results = [f"y: {stream}", "total: 8xf32 @ replicate, replicate"]
    source = folder / "mlp.mlir"
    source.write_text(program("dp = 3, tp = 2", [f"x: {stream}", *weights], results, BODY))
    done = call("strew-compile", source, "-o", folder / "mlp.so")
    assert done.returncode == 0, done.stderr
    source.unlink()
    return folder / "mlp.so"


@pytest.mark.parametrize("sizes", [(6, 3), (1, 1), (4, 37), (0, 5), (5, 0)])
def test_dynamic_sizes(library, tmp_path, sizes):
    x, up, down = inputs = draw(*sizes, 8), draw(8, 12), draw(12, 8)
    flags = [f"--output={tmp_path}/{name}.npy" for name in ("y", "total")]
    for number, array in enumerate(inputs):
        np.save(tmp_path / f"{number}.npy", array)
        flags.append(f"--input={tmp_path}/{number}.npy")
    done = call("strew-run", library, *flags)
    assert done.returncode == 0, done.stderr
    y = np.tanh(x @ up) @ down
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), y, atol=1e-4, strict=True)
    np.testing.assert_allclose(np.load(tmp_path / "total.npy"), y.sum((0, 1)), atol=1e-3)


SQUARE = "tensor<8x8xf32>"
COPIES = {
    "scalars": """func.func @main(%a: f32, %b: f32) -> f32 {
      %sum = arith.addf %a, %b : f32
      return %sum : f32
    }""",
    "a slice of a result": f"""func.func @main(%x: {SQUARE}) -> ({SQUARE}, tensor<16xf32>) {{
      %y = strew.matmul %x, %x : ({SQUARE}, {SQUARE}) -> {SQUARE}
      %half = tensor.extract_slice %y[0, 0] [2, 8] [1, 1] : {SQUARE} to tensor<2x8xf32>
      %flat = strew.view %half : (tensor<2x8xf32>) -> tensor<16xf32>
      return %y, %flat : {SQUARE}, tensor<16xf32>
    }}""",
    "a product in place": f"""func.func @main(%x: {SQUARE}) -> ({SQUARE} {{strew.alias = 0}}) {{
      %y = strew.matmul %x, %x : ({SQUARE}, {SQUARE}) -> {SQUARE}
      return %y : {SQUARE}
    }}""",
    "a loop that swaps": f"""func.func @main(%a: {SQUARE}, %b: {SQUARE}) -> ({SQUARE}, {SQUARE}) {{
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      %three = arith.constant 3 : index
      %r:2 = scf.for %i = %zero to %three step %one iter_args(%x = %a, %y = %b) -> ({SQUARE}, {SQUARE}) {{
        scf.yield %y, %x : {SQUARE}, {SQUARE}
      }}
      return %r#0, %r#1 : {SQUARE}, {SQUARE}
    }}""",
}


@pytest.mark.parametrize("name", ["adam_step", "decode", "llama_block", *COPIES])
def test_a_library_does_what_its_report_says(tmp_path, name):
    plan, counts = tmp_path / "plan.json", tmp_path / "counts.json"
    source = f"examples/{name}.mlir"
    if name in COPIES:
        source = tmp_path / "a.mlir"
        source.write_text(COPIES[name])
    done = call("strew-compile", source, "-o", tmp_path / "a.so", f"--report={plan}")
    assert done.returncode == 0, done.stderr
    done = call("strew-run", tmp_path / "a.so", "--repeat=3", f"--statistics={counts}")
    assert done.returncode == 0, done.stderr
    told, ran = (json.loads(file.read_text()) for file in (plan, counts))
    for a, b in zip(told["collectives"], ran["collectives"], strict=True):
        assert all(a[key] == b[key] for key in ("kind", "ranks", "bytes", "axes"))
    assert ran["matmul_flops"] == told["matmul_flops"]
    assert ran["allocated_bytes"] <= told["peak_bytes"]
    assert len(ran["seconds"]) == 3


if __name__ == "__main__":
    main(__file__)
