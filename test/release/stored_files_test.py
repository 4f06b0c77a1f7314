"""What a release wrote still opens and runs. Never regenerate a release's folder; add another.

Its tools made each file from source.mlir: source.mlirbc with `strew-opt --emit-bytecode`, and the
rest with `strew-compile --hardware=profile.json` and `--emit=plan`, `spmd` or `llvm`. A library is
kept as its LLVM IR, which has the same descriptor and calls but no processor's instructions.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

RELEASES = sorted(path.parent for path in Path("test/release").absolute().glob("*/source.mlir"))
RANDOM = np.random.default_rng(0)
A, W, TERMS, STATE, SIGNAL = (
    np.float32(RANDOM.integers(-9, 9, shape)) for shape in [(5, 6), (6, 4), (4, 6), (4, 6), (64,)]
)
COUNTS = RANDOM.integers(-9, 9, (512, 512), np.int32)
FILTERED = np.correlate(SIGNAL, [1, 2, 3])
WANTED = [
    A @ W,
    TERMS,
    STATE + np.arange(24).reshape(4, 6),
    FILTERED,
    np.concatenate([SIGNAL, FILTERED]),
    COUNTS**2,
]
KINDS = {"all_gather", "all_reduce", "all_to_all", "exchange", "reduce_scatter"}


def run(folder, program, *flags, is_valid=True):
    command = ["strew-run", program, *flags, "--rank-threads=2", f"--statistics={folder}/counts"]
    for index, array in enumerate([A, W, TERMS, STATE, SIGNAL, COUNTS, np.bool_(is_valid)]):
        np.save(folder / f"in{index}.npy", array)
        command.append(f"--input={folder}/in{index}.npy")
    command += [f"--output={folder}/out{index}.npy" for index in range(len(WANTED))]
    return subprocess.run(command, capture_output=True, text=True)


def check(folder, done):
    """Returns the kinds of collective that ran."""
    assert done.returncode == 0, done.stderr
    for index, wanted in enumerate(WANTED):
        np.testing.assert_array_equal(np.load(folder / f"out{index}.npy"), wanted)
    return {each["kind"] for each in json.loads((folder / "counts").read_text())["collectives"]}


def link(text, path):
    clang = os.path.realpath(shutil.which("clang"))
    command = [clang, "-x", "ir", "-", "-shared", "-fPIC", "-fuse-ld=lld", "-w", "-o", path]
    subprocess.run(command, input=text, text=True, check=True)
    return path


def test_there_is_a_release():
    assert RELEASES


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
class TestRelease:
    @pytest.mark.parametrize("name", ["source.mlir", "source.mlirbc", "plan.mlir", "local.mlir"])
    def test_mlir(self, tmp_path, release, name):
        check(tmp_path, run(tmp_path, release / name, f"--hardware={release}/profile.json"))

    def test_library(self, tmp_path, release):
        library = link((release / "library.ll").read_text(), tmp_path / "library.so")
        done = run(tmp_path, library)
        if "which this one lacks" in done.stderr:
            pytest.skip("the library's descriptor asks for AVX2")
        assert check(tmp_path, done) == KINDS
        assert "the input is not valid" in run(tmp_path, library, is_valid=False).stderr

    def test_a_damaged_library_is_refused_even_without_a_checksum(self, tmp_path, release):
        path = link((release / "library.ll").read_text(), tmp_path / "library.so")
        whole = path.read_bytes()
        damaged = [whole[:-1]]
        for at in range(512, len(whole), len(whole) // 8):
            damaged += [whole[:at], whole[:at].ljust(len(whole), b"\0")]
        # A page of zeros, over the loader's tables and then over the code.
        damaged += [whole[:at] + bytes(4096) + whole[at + 4096 :] for at in (512, 4096)]
        for contents in damaged:
            path.write_bytes(contents)
            assert "truncated or damaged" in run(tmp_path, path).stderr

    def test_a_library_from_the_future_is_refused(self, tmp_path, release):
        magic = int.from_bytes(b"strewlib", "little")
        text = (release / "library.ll").read_text()
        text = re.sub(rf"i64 {magic}, i64 \d+", f"i64 {magic}, i64 1000", text)
        assert "format version 1000" in run(tmp_path, link(text, tmp_path / "next.so")).stderr


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, "-q", "-p", "no:cacheprovider", *sys.argv[1:]]))
