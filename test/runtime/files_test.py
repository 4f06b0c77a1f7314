"""strew-run's inputs and outputs, against files that NumPy writes and reads."""

import json
import pickle
import struct
import sys

import ml_dtypes
import numpy as np
import pytest
from running import STREW_RUN, Folder, identity, placed

COPY = ["--input=in.npy", "--output=out.npy"]
VALUES = np.arange(-15, 15).reshape(5, 6)
UNEVEN = placed("shard(0), shard(1, groups = [4, 2])")
TRANSPOSED = placed("shard(1), replicate", "strew.stride_order = array<i64: 0, 1>")


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


def test_every_way_to_save_floats(folder):
    library = folder.compile(identity("5x6xf32", UNEVEN, TRANSPOSED))
    for dtype, order, version in [
        ("<f4", "C", 1),
        ("<f4", "F", 2),
        (">f4", "C", 3),
        (">f8", "F", 1),
        ("<f2", "C", 1),
    ]:
        with (folder.path / "in.npy").open("wb") as file:
            np.lib.format.write_array(file, (VALUES / 4).astype(dtype, order=order), (version, 0))
        notes = folder.succeed([STREW_RUN, library, *COPY])
        assert ("in.npy: argument 0" in notes) == (dtype[1:] != "f4")
        np.testing.assert_array_equal(folder.load("out.npy"), np.float32(VALUES / 4), strict=True)


@pytest.mark.parametrize(
    ("element", "array"),
    [
        ("f16", np.float16(VALUES)),
        ("f64", VALUES / 7),
        ("bf16", VALUES.astype(ml_dtypes.bfloat16)),
        ("i1", VALUES % 3 == 0),
        ("i6", np.int8(VALUES)),
        ("index", VALUES + 2**60),
        ("complex<f32>", (VALUES + 1j * VALUES**2).astype(">c8")),
    ],
)
def test_element_types(folder, element, array):
    folder.save("in.npy", array)
    library = folder.compile(identity(f"5x6x{element}", UNEVEN, TRANSPOSED))
    assert folder.succeed([STREW_RUN, library, *COPY]) == ""
    result = folder.load("out.npy")
    assert result.itemsize == array.itemsize
    np.testing.assert_array_equal(result.view(array.dtype) if element == "bf16" else result, array)


@pytest.mark.parametrize(
    ("tensor", "shape"), [("f32", ()), ("0x3xf32", (0, 3)), ("?x?xf32", (1, 7))]
)
def test_shapes(folder, tensor, shape):
    folder.save("in.npy", np.full(shape, 3, np.float32))
    library = folder.compile(identity(tensor, placed("shard(0), shard(1)") if shape else ""))
    folder.succeed([STREW_RUN, library, *COPY])
    np.testing.assert_array_equal(folder.load("out.npy"), folder.load("in.npy"), strict=True)


@pytest.mark.parametrize("combiner", ["sum", "max", "min", "prod"])
@pytest.mark.parametrize(("element", "dtype"), [("f16", np.float16), ("i32", np.int32)])
def test_partial_arguments_and_results(folder, combiner, element, dtype):
    folder.save("in.npy", VALUES.astype(dtype))
    partial = f"partial({combiner})"
    both = identity(
        f"5x6x{element}", placed(f"{partial}, {partial}"), placed(f"shard(0), {partial}")
    )
    folder.succeed([STREW_RUN, folder.compile(both), *COPY])
    np.testing.assert_array_equal(folder.load("out.npy"), VALUES.astype(dtype), strict=True)


def test_integers_must_fit(folder):
    library = folder.compile(identity("2xi32", placed("shard(0), replicate")))
    for good in [np.array([-(2**31), 2**31 - 1]), np.uint8([0, 255]), np.array([-1, 2], ">i2")]:
        folder.save("in.npy", good)
        assert "converting" in folder.succeed([STREW_RUN, library, *COPY])
        np.testing.assert_array_equal(folder.load("out.npy"), np.int32(good), strict=True)
    for bad in [np.array([0, 2**31]), np.array([0, -(2**31) - 1]), np.uint64([0, 2**64 - 1])]:
        folder.save("in.npy", bad)
        message = folder.fail([STREW_RUN, library, *COPY])
        assert f"in.npy: argument 0 (a): the value {bad[1]} does not fit i32" in message


def test_bad_files_are_explained(folder):
    library = folder.compile(identity("5x6xf32", UNEVEN))
    folder.save("good.npy", np.float32(VALUES))
    folder.save("out.npy", np.zeros(1))
    (folder.path / "short.npy").write_bytes((folder.path / "good.npy").read_bytes()[:-1])
    (folder.path / "pickle.npy").write_bytes(pickle.dumps(VALUES))
    folder.save("objects.npy", VALUES.astype(object))
    folder.save("records.npy", np.zeros((5, 6), "f4,f4"))
    folder.save("turned.npy", np.float32(VALUES.T))
    folder.save("complex.npy", np.complex64(VALUES))
    np.savez(folder.path / "both.npz", VALUES)
    for name, cause in {
        "short.npy": "truncated",
        "pickle.npy": "pickle",
        "objects.npy": "pickled",
        "records.npy": "records",
        "turned.npy": "shape [6, 5], but the program declares [5, 6]",
        "complex.npy": "holds complex<f32>",
        "both.npz": ".npz",
        "missing.npy": "No such file",
    }.items():
        message = folder.fail([STREW_RUN, library, f"--input={name}", "--output=out.npy"])
        assert f"{name}: argument 0 (a): " in message
        assert cause in message.partition("argument 0")[2]
    good = [STREW_RUN, library, "--input=good.npy", "--output=out.npy"]
    assert "2 --input files for 1" in folder.fail([*good, "--input=good.npy"])
    assert "2 --output files for 1" in folder.fail([*good, "--output=other.npy"])
    assert "no/stats.json: No such file" in folder.fail([*good, "--statistics=no/stats.json"])
    assert "No space left" in folder.fail([*good, "--statistics=/dev/full"])
    assert "another output" in folder.fail([*good, "--statistics=./out.npy"])


def save_safetensors(path, **arrays):
    header, data = {"__metadata__": {"format": "np"}}, b""
    for name, array in arrays.items():
        dtype = {"float32": "F32", "bfloat16": "BF16"}[array.dtype.name]
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def test_weights_by_name(folder):
    library = folder.compile(f"""
        strew.mesh @mesh [x = 2]
        func.func @main(%w: tensor<6x5xf32> {placed("shard(1)")} loc("layer.weight"),
                        %x: tensor<5x6xf32>) -> tensor<5x5xf32> {{
          %y = strew.matmul %x, %w : (tensor<5x6xf32>, tensor<6x5xf32>) -> tensor<5x5xf32>
          return %y : tensor<5x5xf32>
        }}""")
    folder.save("in.npy", np.float32(VALUES))
    bfloats = VALUES.T.astype(ml_dtypes.bfloat16)
    weights = folder.path / "model.safetensors"
    command = [STREW_RUN, library, "--weights=model.safetensors", *COPY]
    save_safetensors(weights, other=np.float32([1]), **{"layer.weight": bfloats})
    assert "argument 0 (layer.weight): converting bf16 to f32" in folder.succeed(command)
    np.testing.assert_array_equal(folder.load("out.npy"), VALUES @ VALUES.T)
    assert "is also in" in folder.fail([*command, "--weights=model.safetensors"])
    weights.write_bytes(weights.read_bytes()[:-1])
    assert "model.safetensors: argument 0 (layer.weight): the file is truncated" in folder.fail(
        command
    )
    save_safetensors(weights, other=np.float32([1]))
    assert "such as 'layer.weight'" in folder.fail(command)


def test_random_inputs_depend_only_on_the_seed(folder):
    def drawn(attributes, *flags):
        library = folder.compile(identity("?x6xf32", attributes))
        assert "random" in folder.succeed([STREW_RUN, library, "--output=out.npy", *flags])
        return folder.load("out.npy")

    first = drawn(UNEVEN, "--sizes=100")
    assert first.shape == (100, 6)
    assert 0.08 < first.std() < 0.12
    np.testing.assert_array_equal(drawn(TRANSPOSED, "--sizes=100"), first)
    assert not np.array_equal(drawn(UNEVEN, "--sizes=100", "--seed=1"), first)


def test_one_size_for_all_suits_a_static_program(folder):
    command = [STREW_RUN, folder.compile(identity("5x6xf32")), "--output=out.npy"]
    folder.succeed([*command, "--sizes=7"])
    assert folder.load("out.npy").shape == (5, 6)
    assert "gives 2 sizes" in folder.fail([*command, "--sizes=7,8"])


def test_repeats_start_from_the_same_state(folder):
    library = folder.compile(f"""
        strew.mesh @mesh [x = 2]
        func.func @main(%a: tensor<5x6xi64> {placed("shard(0)")})
            -> (tensor<5x6xi64> {{strew.alias = 0}}) {{
          %b = arith.addi %a, %a : tensor<5x6xi64>
          return %b : tensor<5x6xi64>
        }}""")
    folder.save("in.npy", VALUES)
    folder.succeed([STREW_RUN, library, *COPY, "--repeat=3", "--statistics=stats.json"])
    np.testing.assert_array_equal(folder.load("out.npy"), 2 * VALUES)
    statistics = json.loads((folder.path / "stats.json").read_text())
    assert len(statistics.pop("seconds")) == 3
    assert statistics == {
        "version": 1,
        "collectives": [],
        "matmul_flops": 0,
        "allocated_bytes": 144,
    }


def test_too_little_memory_names_the_rank(folder):
    library = folder.compile(identity("?x?xf32", placed("shard(0), shard(1)")))
    assert "rank 0: out of memory" in folder.fail([STREW_RUN, library, "--sizes=50000000"])


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, "-q", "-p", "no:cacheprovider", *sys.argv[1:]]))
