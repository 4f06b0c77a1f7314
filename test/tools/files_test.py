"""No tool loses an input, outputs are what their names say, and checkpoints are weights."""

import json
import os
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

TOOLS = Path(os.environ["STREW_BIN"]).absolute()
SHARDED = "{strew.sharding = #strew.sharding<@mesh, [shard(0)]>}"
# A comment that is not ASCII shows a wrong decoding.
PROGRAM = f"""// Größe
strew.mesh @mesh [x = 2]
!t = tensor<5x3xf32>
func.func @main(%w: !t {SHARDED} loc("lâyer.w"), %v: !t {SHARDED})
    -> (!t {{strew.alias = 0}}, tensor<5x3xi8>) {{
  %sum = arith.addf %w, %v : !t
  %small = arith.fptosi %v : !t to tensor<5x3xi8>
  return %sum, %small : !t, tensor<5x3xi8>
}}
"""
PROFILE = '{"flops": 1e9,\n"memory_bandwidth": 1e9, "link_bandwidth": 1e9, "link_latency": 0}\n'
W = np.arange(15, dtype=np.float32).reshape(5, 3)
V = W[::-1] * 2
BOTH = {"lâyer.w": W, "v": V}
INDEX = "hub/model.safetensors.index.json"


def save_safetensors(path, arrays):
    header, data = {}, b""
    for name, array in arrays.items():
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": "F32", "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    text = json.dumps(header).encode()
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + data)


def load_safetensors(path):
    file = Path(path).read_bytes()
    start = 8 + struct.unpack("<Q", file[:8])[0]
    header = json.loads(file[8:start])
    assert sum(np.diff(each["data_offsets"])[0] for each in header.values()) == len(file) - start
    return {
        name: np.frombuffer(
            file[start:][slice(*each["data_offsets"])], {"F32": "f4", "I8": "i1"}[each["dtype"]]
        ).reshape(each["shape"])
        for name, each in header.items()
    }


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.mlir").write_text(PROGRAM)
    Path("profile.json").write_text(PROFILE)
    np.save("w.npy", W)
    np.save("v.npy", V)
    np.savez("both.npz", **BOTH)
    # As in Hugging Face's cache, one shard is a link to a file elsewhere.
    Path("hub").mkdir()
    save_safetensors("hub/a.safetensors", {"lâyer.w": W})
    save_safetensors("blob", {"v": V})
    Path("hub/b.safetensors").symlink_to("../blob")
    save_safetensors("hub/consolidated.safetensors", BOTH)
    save_safetensors("hub/unused.safetensors", {"other": V})
    shards = {"lâyer.w": "a.safetensors", "v": "b.safetensors", "other": "unused.safetensors"}
    Path(INDEX).write_text(json.dumps({"weight_map": shards}, indent=2, ensure_ascii=False))


def call(command):
    line = f"{TOOLS}/{command}"
    return subprocess.run(line, shell=True, capture_output=True, text=True, timeout=60)


def succeed(command):
    done = call(command)
    assert done.returncode == 0, done.stderr
    return done.stdout


def refuse(command):
    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before, done = files(), call(command)
    assert done.returncode == 1, done.stderr
    assert files() == before
    return done.stderr


def assert_results(arrays):
    assert arrays.keys() == {"lâyer.w", "result1"}
    np.testing.assert_array_equal(arrays["lâyer.w"], W + V, strict=True)
    np.testing.assert_array_equal(arrays["result1"], np.int8(V), strict=True)


def assert_reads(weights):
    succeed(f"strew-run model.mlir --weights={weights} --output=y.npz")
    assert_results(dict(np.load("y.npz")))


@pytest.mark.parametrize(
    "command",
    [
        "strew-compile model.mlir --emit=spmd -o hub/../model.mlir",
        "strew-compile model.mlir --emit=spmd -o soft.mlir",
        "strew-compile model.mlir --emit=spmd -o hard.mlir",
        "strew-compile - --emit=spmd -o model.mlir < model.mlir",
        "strew-compile model.mlir --hardware=profile.json --report=./profile.json",
        "strew-opt soft.mlir -o model.mlir",
        "strew-opt model.mlir --strew-spmd='hardware=profile.json explain' -o profile.json",
        "strew-run model.mlir --statistics=hard.mlir",
        "strew-run model.mlir --hardware=profile.json --statistics=profile.json",
        "strew-run model.mlir --weights=both.npz --output=both.npz",
        f"strew-run model.mlir --weights=hub --statistics={INDEX}",
        "strew-run model.mlir --weights=hub --output=y.npy --output=blob",
        f"strew-run model.mlir --weights={INDEX} --output=hub/unused.safetensors",
        "strew-run model.mlir --input=w.npy --input=v.npy --output=v.npy --output=y.npy",
        "strew-run model.mlir --input=w.npy --input=v.npy --output=y.npy --output=w.npy",
    ],
)
def test_no_output_replaces_an_input(command):
    Path("soft.mlir").symlink_to("model.mlir")
    Path("hard.mlir").hardlink_to("model.mlir")
    assert "would replace the input" in refuse(command)


def test_no_output_replaces_the_library():
    succeed("strew-compile model.mlir -o model")
    assert "would replace the input" in refuse("strew-run model --output=model --output=y.npy")


def test_no_output_replaces_another():
    Path("later.json").symlink_to("hub/../new.json")
    for command in [
        "strew-compile model.mlir --report=new.json --report=later.json",
        "strew-run model.mlir --output=y.npy --output=./y.npy",
    ]:
        assert "would replace another output" in refuse(command)


def test_a_result_may_update_the_file_of_the_argument_that_it_aliases():
    succeed("strew-run model.mlir --input=w.npy --input=v.npy --output=w.npy --output=y.npy")
    np.testing.assert_array_equal(np.load("w.npy"), W + V)


def test_outputs_have_the_format_of_their_names():
    run = "strew-run model.mlir --input=w.npy --input=v.npy"
    succeed(f"{run} --output=all.safetensors")
    assert_results(load_safetensors("all.safetensors"))
    succeed(f"{run} --output=first.NPZ --output=second.safetensors")
    assert zipfile.ZipFile("first.NPZ").testzip() is None
    assert_results(dict(np.load("first.NPZ")) | load_safetensors("second.safetensors"))
    # What it writes, it reads.
    succeed("strew-run model.mlir --weights=first.NPZ --input=v.npy --output=next.npz")
    np.testing.assert_array_equal(np.load("next.npz")["lâyer.w"], W + 2 * V)


@pytest.mark.parametrize(
    "command",
    [
        "strew-run model.mlir --output=y.npy --output=z.pt",
        "strew-run model.mlir --output=y.csv --output=z.npy",
        "strew-run model.mlir --statistics=counts.csv",
        "strew-compile model.mlir -o local.mlir",
        "strew-compile model.mlir -o model.o",
        "strew-compile model.mlir --emit=spmd -o model.so",
        "strew-compile model.mlir --emit=plan -o plan.mlirbc",
        "strew-opt model.mlir -o model.mlirbc",
    ],
)
def test_a_name_of_another_format_is_refused(command):
    assert "use a name that ends in" in refuse(command)


@pytest.mark.parametrize("weights", ["hub", "hub/", INDEX, "both.npz"])
def test_checkpoints(weights):
    assert_reads(weights)


def test_a_folder_without_an_index():
    Path(INDEX).unlink()
    Path("hub/consolidated.safetensors").rename("hub/model.safetensors")
    assert_reads("hub")
    Path("hub/model.safetensors").unlink()
    assert_reads("hub")
    save_safetensors("hub/b.fp16.safetensors", {"v": 2 * V})
    assert_reads("hub")


def test_broken_checkpoints_are_explained():
    run = "strew-run model.mlir --weights=hub"
    save_safetensors("blob", {"other": V})
    assert "argument 1 (v) is not there" in refuse(run)
    Path("blob").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "Git LFS" in refuse(run)
    Path("blob").unlink()
    assert "hub/b.safetensors: No such file" in refuse(run)
    Path(INDEX).write_text("[" * 100_000)
    assert "invalid JSON" in refuse(run)
    assert "not a checkpoint's index" in refuse("strew-run model.mlir --weights=profile.json")
    Path("empty").mkdir()
    assert "no .safetensors" in refuse("strew-run model.mlir --weights=empty")


def test_compressed_archives():
    noise = np.random.default_rng(0).random(100_000)
    np.savez_compressed("small.npz", noise=noise, **BOTH | {"v": np.asfortranarray(V, ">f8")})
    assert_reads("small.npz")


def test_a_compressed_array_of_many_blocks():
    x = np.random.default_rng(0).integers(0, 9, 400_000).astype(np.float32)
    np.savez_compressed("x.npz", x=x)
    t = "tensor<?xf32>"
    Path("copy.mlir").write_text(f"func.func @main(%x: {t}) -> {t} {{ return %x : {t} }}")
    succeed("strew-run copy.mlir --weights=x.npz --output=y.npz")
    np.testing.assert_array_equal(np.load("y.npz")["result0"], x)


def test_damaged_archives_are_refused():
    whole = Path("both.npz").read_bytes()
    Path("both.npz").write_bytes(whole.replace(V.tobytes(), W.tobytes()))
    assert "checksum" in refuse("strew-run model.mlir --weights=both.npz")
    Path("both.npz").write_bytes(whole[:-30])
    assert "truncated" in refuse("strew-run model.mlir --weights=both.npz")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_text_as_windows_saves_it(encoding):
    commands = ["strew-compile model.mlir --emit=spmd", "strew-opt model.mlir"]
    wanted = [succeed(command) for command in commands]
    for path in map(Path, ["model.mlir", "profile.json", INDEX]):
        path.write_text("\ufeff" + path.read_text(), encoding, newline="\r\n")
    assert [succeed(command) for command in commands] == wanted
    assert_reads("hub --hardware=profile.json")


def test_broken_text_is_explained():
    for contents in [PROGRAM.encode("utf-16-le"), PROGRAM.encode("utf-16")[:-1]]:
        Path("model.mlir").write_bytes(contents)
        assert "UTF-16" in refuse("strew-compile model.mlir --emit=spmd")


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, "-q", "-p", "no:cacheprovider", *sys.argv[1:]]))
