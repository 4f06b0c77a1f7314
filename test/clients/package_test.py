"""The Python package and the C APIs under it, on MLIR text."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import strew

LAYER = """
func.func @main(%x: tensor<?x6xf32>, %up.weight: tensor<6x10xf32>, %down.weight: tensor<10x3xf32>)
    -> tensor<?x3xf32> {
  %h = strew.matmul %x, %up.weight : (tensor<?x6xf32>, tensor<6x10xf32>) -> tensor<?x10xf32>
  %y = strew.matmul %h, %down.weight : (tensor<?x10xf32>, tensor<10x3xf32>) -> tensor<?x3xf32>
  return %y : tensor<?x3xf32>
}"""
MESH = {"dp": 2, "tp": 4}
PLACEMENTS = {"x": {"dp": "shard(0)"}, "up.*": "R, S(1)", "*.weight": ["replicate", "shard(0)"]}


def draw(*shape):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float32)


@pytest.fixture(scope="module")
def layer():
    program = strew.compile(LAYER, mesh=MESH, placements=PLACEMENTS)
    program.place({"up.weight": draw(6, 10), "down.weight": draw(10, 3)})
    return program


@pytest.mark.parametrize("rows", [5, 1, 0, 8])
def test_placed_weights_serve_any_batch(layer, rows):
    x = draw(rows, 6)
    np.testing.assert_array_equal(layer(x), x @ draw(6, 10) @ draw(10, 3))


@pytest.mark.parametrize(
    ("element", "dtype"), [("f8E4M3FN", ml_dtypes.float8_e4m3fn), ("f8E5M2", ml_dtypes.float8_e5m2)]
)
@pytest.mark.parametrize("placement", ["shard(0)", "partial(sum)", "partial(max)"])
def test_8_bit_floats(element, dtype, placement):
    shape = f"tensor<256x{element}>"
    text = f"func.func @main(%x: {shape}) -> {shape} {{ return %x : {shape} }}"
    program = strew.compile(
        text, mesh={"tp": 3}, placements={"x": placement}, results={0: placement}
    )
    x = np.arange(256, dtype=np.uint8).view(dtype)
    with np.errstate(invalid="ignore"):
        y = program(x)
        assert y.dtype == dtype
        np.testing.assert_array_equal(y.astype(np.float32), x.astype(np.float32))


def test_dlpack(layer):
    class Foreign:
        __dlpack__ = staticmethod(draw(2, 6).__dlpack__)
        __dlpack_device__ = staticmethod(draw(2, 6).__dlpack_device__)

    np.testing.assert_array_equal(layer(Foreign()), layer(draw(2, 6)))


def test_report(layer):
    shardings = {each["name"]: each["sharding"] for each in layer.report["arguments"]}
    assert shardings["up.weight"] == "replicate, shard(1)"
    assert shardings["down.weight"] == "replicate, shard(0)"
    assert "up.weight" in repr(layer.report)
    assert "up.weight" in layer.report._repr_html_()


def test_bad_calls(layer):
    with pytest.raises(ValueError, match=r"x must be float32\[\?, 6\], not float64\[2, 6\]"):
        layer(np.zeros((2, 6)))
    with pytest.raises(TypeError, match=r"expected 1 arrays \(x\)"):
        layer()
    with pytest.raises(ValueError, match=r"nearest are up\.weight"):
        layer.place({"up.wieght": draw(6, 10)})


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (
            {"placements": {"dwon.*": "R, R"}},
            ValueError,
            "no argument; the nearest are down.weight",
        ),
        ({"placements": {"*": "R, R", "x": "R, R"}}, ValueError, "earlier patterns take"),
        ({"placements": {"x": {"pt": "R"}}}, ValueError, "no axis 'pt'"),
        (
            {"placements": {"x": "shard(7), R"}},
            strew.Error,
            r"^error: placements\['x'\] = .*: shard",
        ),
        (
            {"placements": {"up.*": "S(0)"}},
            strew.Error,
            r"'up\.\*'\] = 'S\(0\)', for up\.weight: the",
        ),
        ({"results": {3: "R, R"}}, strew.Error, r"^error: results\[3\] = 'R, R': there is no"),
        ({"mesh": {"tp": 0}}, strew.Error, "^error: mesh: "),
        ({"mesh": None, "placements": {"x": "R"}}, strew.Error, "such as mesh={"),
        ({"memory_limit": "much"}, strew.Error, "^error: memory_limit=much"),
        ({"target": "tpu"}, strew.Error, "^error: target=tpu: expected cpu, cuda"),
        ({"entry": "other"}, strew.Error, "no such function"),
        ({"hardware": "abacus"}, strew.Error, "abacus"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        strew.compile(LAYER, **{"mesh": MESH} | options)


def test_errors_name_their_place(tmp_path):
    (tmp_path / "model.mlir").write_text(LAYER.replace("%h, %down", "%g, %down"))
    with pytest.raises(strew.Error, match=r"model\.mlir:5:\d+: error"):
        strew.compile(tmp_path / "model.mlir")


def test_deep_nesting_does_not_overflow_a_threads_small_stack():
    text = f"#map = affine_map<(i) -> ({'- ' * 30_000}i)>\n{LAYER}"
    wanted = strew.compile(LAYER).argument_names
    usual = threading.stack_size(128 << 10)
    try:
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(strew.compile, text).result().argument_names == wanted
    finally:
        threading.stack_size(usual)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_text_as_windows_saves_it(tmp_path, encoding):
    path = tmp_path / "model.mlir"
    path.write_text("\ufeff" + LAYER, encoding, newline="\r\n")
    inputs = draw(4, 6), draw(6, 10), draw(10, 3)
    wanted = strew.compile(LAYER)(*inputs)
    for model in [path, path.read_bytes(), path.read_text(encoding)]:
        np.testing.assert_array_equal(strew.compile(model)(*inputs), wanted)


def test_threads_compile_and_solve_at_once():
    inputs = draw(4, 6), draw(6, 10), draw(10, 3)
    with ThreadPoolExecutor(2) as pool:
        for y in pool.map(
            lambda n: strew.compile(LAYER, mesh={"a": n}, auto=True)(*inputs), [2, 3]
        ):
            np.testing.assert_array_equal(y, inputs[0] @ inputs[1] @ inputs[2])


def test_library_from_another_process(tmp_path):
    library = tmp_path / "model.so"
    command = ["strew-compile", "-", "--mesh=tp=2", "--arg=1=shard(1)", "-o", library]
    subprocess.run(command, input=LAYER, text=True, check=True)
    inputs = draw(4, 6), draw(6, 10), draw(10, 3)
    np.testing.assert_array_equal(strew.load(library)(*inputs), inputs[0] @ inputs[1] @ inputs[2])


def test_a_saved_library_keeps_its_names(layer, tmp_path):
    library, x = tmp_path / "model.so", draw(5, 6)
    wanted = layer(x)
    layer.save(library, weights=tmp_path / "model.weights.safetensors")
    loaded = strew.load(library)
    assert loaded.argument_names == layer.argument_names
    weights = {"up.weight": draw(6, 10), "down.weight": -draw(10, 3)}
    np.testing.assert_array_equal(loaded(x, **weights), -wanted)

    np.savez(tmp_path / "other.npz", **weights)
    for name, array in {"x": x, **weights}.items():
        np.save(tmp_path / f"{name}.npy", array)
    for flags, sign in [
        ([], 1),
        (["--weights=other.npz"], -1),
        ([f"--input={name}.npy" for name in weights], -1),
    ]:
        command = ["strew-run", "model.so", "--input=x.npy", "--output=y.npy", *flags]
        subprocess.run(command, cwd=tmp_path, check=True)
        np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), sign * wanted)


def test_a_save_that_fails_replaces_nothing(layer, tmp_path):
    library, source = tmp_path / "model.so", tmp_path / "model"
    library.write_text("old")
    source.write_text(LAYER)
    with pytest.raises(FileNotFoundError, match="missing/weights"):
        layer.save(library, weights=tmp_path / "missing/weights")
    with pytest.raises(ValueError, match=r"ends in \.so"):
        layer.save(tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match="would replace"):
        strew.compile(source).save(source)
    assert {each: each.read_text() for each in tmp_path.iterdir()} == {
        library: "old",
        source: LAYER,
    }


@pytest.mark.parametrize(
    "saved",
    [
        b"func.func @main(%x: tensor<f32>) {\n  %y = stablehlo.abs %x : tensor<f32>\n  return\n}",
        b"ML\xefR\rStableHLO_v1.0.0\0",
        b"\x28\0\0\0ML\xefR\rStableHLO_v1.0.0\0",
        b"PK\3\4model/archive_format",
    ],
)
def test_a_frameworks_file_names_the_converter(saved):
    with pytest.raises(strew.Error, match=r"^error: .*python -m strew\.convert FILE"):
        strew.compile(saved)


@pytest.mark.parametrize(("element", "dtype"), [("bf16", ml_dtypes.bfloat16), ("f16", np.float16)])
@pytest.mark.parametrize(
    "placements", ["partial(sum), shard(1, groups = 2)", "partial(max), S(0)", "R, partial(prod)"]
)
def test_pieces_round_trip(element, dtype, placements):
    text = f"""
    func.func @main(%x: tensor<3x8x{element}> {{strew.stride_order = array<i64: 0, 1>}})
        -> tensor<3x8x{element}> {{
      return %x : tensor<3x8x{element}>
    }}"""
    mesh = {"a": 2, "b": 2}
    program = strew.compile(text, mesh=mesh, placements={"x": placements}, results={0: placements})
    x = draw(3, 8).astype(dtype)
    assert program(x).dtype == dtype
    np.testing.assert_array_equal(program(x), x)


@pytest.mark.parametrize("combiner", ["sum", "max", "min", "prod"])
@pytest.mark.parametrize(("element", "dtype"), [("f32", np.float32), ("bf16", ml_dtypes.bfloat16)])
def test_partial_pieces_keep_the_signs_of_zeros(combiner, element, dtype):
    text = f"""
    func.func @main(%x: tensor<2x{element}>) -> tensor<2x{element}> {{
      return %x : tensor<2x{element}>
    }}"""
    partial = f"partial({combiner})"
    program = strew.compile(text, mesh={"a": 3}, placements={"x": partial}, results={0: partial})
    assert list(np.signbit(program(np.array([-0.0, 0.0], dtype)))) == [True, False]


def test_the_terms_of_a_partial_result_are_added_in_f32():
    """In bf16, 256 + 1 is 256."""
    text = """
    func.func @main(%x: tensor<5xbf16>) -> tensor<bf16> {
      %y = strew.einsum "n->" %x : (tensor<5xbf16>) -> tensor<bf16>
      return %y : tensor<bf16>
    }"""
    program = strew.compile(
        text, mesh={"a": 5}, placements={"x": "S(0)"}, results={0: "partial(sum)"}
    )
    assert program(np.array([256, 1, 1, 1, 1], ml_dtypes.bfloat16)) == 260


def test_code_that_calls_libgcc():
    """Python does not have that library among its global symbols."""
    text = """
    func.func @main(%first: i1, %a: bf16, %b: bf16) -> tensor<3xbf16> {
      %chosen = arith.select %first, %a, %b : bf16
      %y = tensor.splat %chosen : tensor<3xbf16>
      return %y : tensor<3xbf16>
    }"""
    assert strew.compile(text)(False, *map(ml_dtypes.bfloat16, [1, 2])).tolist() == [2, 2, 2]


def test_unsigned_arguments():
    text = """
    func.func @main(%x: tensor<5xui8>) -> tensor<5xf32> {
      %bits = builtin.unrealized_conversion_cast %x : tensor<5xui8> to tensor<5xi8>
      %y = arith.uitofp %bits : tensor<5xi8> to tensor<5xf32>
      return %y : tensor<5xf32>
    }"""
    x = np.uint8([0, 1, 127, 128, 255])
    np.testing.assert_array_equal(
        strew.compile(text, mesh={"a": 2}, placements={"x": "S(0)"})(x), x
    )


def test_placed_state_is_updated_in_place():
    text = """
    func.func @main(%total: tensor<5xf32>, %step: f32) -> (tensor<5xf32> {strew.alias = 0}) {
      %steps = tensor.splat %step : tensor<5xf32>
      %next = arith.addf %total, %steps : tensor<5xf32>
      return %next : tensor<5xf32>
    }"""
    program = strew.compile(text, mesh={"a": 2}, placements={"total": "shard(0)"})
    program.place({"total": draw(5)})
    program(1)
    np.testing.assert_array_equal(program(2.5), draw(5) + 3.5)


KERNEL = """
func.func private @weigh(tensor<?x7xf32>) -> tensor<?xf32> attributes {strew.rule = "rc->r"}
func.func @main(%x: tensor<7x?xf32>) -> tensor<?xf32> {
  %one = arith.constant 1 : index
  %rows = tensor.dim %x, %one : tensor<7x?xf32>
  %empty = tensor.empty(%rows) : tensor<?x7xf32>
  %t = linalg.transpose ins(%x : tensor<7x?xf32>) outs(%empty : tensor<?x7xf32>) permutation = [1, 0]
  %y = call @weigh(%t) : (tensor<?x7xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}"""


def test_kernel_gets_pieces_and_their_offsets():
    shapes = set()

    def weigh(arguments, results):
        (x,) = arguments
        shapes.add((x.global_shape, x.data.shape))
        results[0].data[:] = x.data @ (x.offsets[1] + np.arange(x.data.shape[1]))

    options = {"mesh": {"a": 2, "b": 2}, "placements": {"x": "shard(0), shard(1)"}}
    program = strew.compile(KERNEL, kernels={"weigh": weigh}, **options)
    np.testing.assert_array_equal(program(draw(7, 4)), np.arange(7) @ draw(7, 4))
    assert shapes == {((4, 7), (2, 4)), ((4, 7), (2, 3))}


def test_a_plan_for_cuda_needs_no_device():
    program = strew.compile(KERNEL, mesh={"a": 2}, placements={"x": "S(0)"}, target="cuda:sm_90")
    assert len(program.report["collectives"]) == 1


def test_kernel_failures_are_raised():
    with pytest.raises(strew.Error, match="weigh"):
        strew.compile(KERNEL)(draw(7, 4))
    with pytest.raises(strew.Error, match="weigh") as raised:
        strew.compile(KERNEL, kernels={"weigh": lambda *_: 1 / 0})(draw(7, 4))
    assert isinstance(raised.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize("placement", ["shard(1)", "shard(1, groups = 2)"])
def test_a_rank_keeps_its_part_of_a_constant(placement, tmp_path):
    w = draw(64, 126 if placement == "shard(1)" else 128)
    whole = f"tensor<64x{w.shape[1]}xf32>"
    text = f"""
    strew.mesh @mesh [a = 4]
    func.func @main(%x: tensor<64xf32>) -> tensor<{w.shape[1]}xf32> {{
      %w = arith.constant {{strew.sharding = #strew.sharding<@mesh, [{placement}]>}}
          dense<"0x{w.tobytes().hex()}"> : {whole}
      %y = strew.matmul %x, %w : (tensor<64xf32>, {whole}) -> tensor<{w.shape[1]}xf32>
      return %y : tensor<{w.shape[1]}xf32>
    }}"""
    program = strew.compile(text)
    np.testing.assert_array_equal(program(draw(64)), draw(64) @ w)
    statistics = tmp_path / "statistics.json"
    subprocess.run(
        ["strew-run", "-", f"--statistics={statistics}"], input=text.encode(), check=True
    )
    held = json.loads(statistics.read_text())["allocated_bytes"]
    assert w.nbytes / 4 < held <= program.report["peak_bytes"] < w.nbytes / 3
    on_simulated_gpu = ["test/gpu/tools/strew-run", "-", "--target=cuda", "--check"]
    subprocess.run(on_simulated_gpu, input=text.encode(), check=True)


def test_per_rank_region():
    """Each rank of `b` scales its columns by its own number; they are summed explicitly."""
    text = """
    strew.mesh @mesh [a = 2, b = 3]
    func.func @main(%x: tensor<4x6xf32> {strew.sharding = #strew.sharding<@mesh, [shard(1), shard(0)]>})
        -> tensor<4x2xf32> {
      %y = strew.local %x from [#strew.sharding<@mesh, [shard(0), shard(1)]>]
          to [#strew.sharding<@mesh, [shard(0), replicate]>] : (tensor<4x6xf32>) -> tensor<4x2xf32> {
      ^bb0(%piece: tensor<2x2xf32>):
        %index = strew.axis_index @mesh["b"]
        %integer = arith.index_cast %index : index to i32
        %number = arith.sitofp %integer : i32 to f32
        %scale = tensor.splat %number : tensor<2x2xf32>
        %term = arith.mulf %piece, %scale : tensor<2x2xf32>
        %sum = strew.all_reduce %term over ["b"] from <@mesh, [shard(0), partial(sum)]>
            to <@mesh, [shard(0), replicate]> shape 4x2 : (tensor<2x2xf32>) -> tensor<2x2xf32>
        strew.yield %sum : tensor<2x2xf32>
      }
      %z = arith.negf %y : tensor<4x2xf32>
      return %z : tensor<4x2xf32>
    }"""
    x = draw(4, 6)
    np.testing.assert_array_equal(strew.compile(text)(x), -(x[:, 2:4] + 2 * x[:, 4:]))


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, *sys.argv[1:]]))
