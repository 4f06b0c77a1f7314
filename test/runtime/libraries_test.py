"""Loading a library that was rebuilt or damaged."""

import os
import sys

import numpy as np
import pytest
import strew
from running import STREW_RUN, Folder, placed

X = np.arange(1024, dtype=np.float32)


def scaling(factor):
    weights = f'dense<"0x{np.float32(factor * X).tobytes().hex()}"> : tensor<1024xf32>'
    return f"""strew.mesh @mesh [tp = 2]
    func.func @main(%x: tensor<1024xf32> {placed("shard(0)")}) -> tensor<1024xf32> {{
      %w = arith.constant {weights}
      %y = arith.mulf %x, %w : tensor<1024xf32>
      return %y : tensor<1024xf32>
    }}"""


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("libraries"))
    return {n: (folder.path / folder.compile(scaling(n))).read_bytes() for n in (2, 3)}


def replace(path, contents):
    path.with_suffix(".new").write_bytes(contents)
    path.with_suffix(".new").replace(path)


def overwrite(path, contents):
    """In place, and with the same size and time as before."""
    path.write_bytes(contents)
    os.utime(path, (0, 0))


def relink(path, contents):
    target = path.with_suffix(f".{hash(contents)}")
    target.write_bytes(contents)
    path.unlink(missing_ok=True)
    path.symlink_to(target)


@pytest.mark.parametrize("write", [replace, overwrite, relink])
def test_each_program_keeps_the_code_that_it_was_loaded_with(libraries, tmp_path, write):
    path, loaded = tmp_path / "model.so", []
    for factor in (2, 3, 2, 3):
        write(path, libraries[factor])
        loaded.append((factor, strew.load(path)))
    write(path, b"")
    for factor, program in loaded:
        np.testing.assert_array_equal(program(X), factor * X * X)


def test_loading_leaves_nothing_behind(libraries, tmp_path):
    def held():
        with open("/proc/self/maps") as maps:
            return len(os.listdir("/proc/self/fd")), maps.read().count("strew library")

    before = held()
    for factor in (2, 3) * 5:
        replace(tmp_path / "model.so", libraries[factor])
        assert strew.load(tmp_path / "model.so")(X)[1] == factor
    assert held() == before


def damages(whole):
    size = len(whole)
    for at in [*range(80), *range(80, size, 37), *range(size - 16, size)]:
        yield whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :]
        yield whole[:at]
        yield whole[:at].ljust(size, b"\0")
        yield (whole[:at] + bytes(512) + whole[at + 512 :])[:size]
    yield whole + b"\n"
    yield whole.replace(b"\n", b"\r\n")


def test_any_damage_is_refused(libraries, tmp_path):
    path = tmp_path / "model.so"
    for damaged in damages(libraries[2]):
        if damaged != libraries[2]:
            path.write_bytes(damaged)
            with pytest.raises(strew.Error, match=r"model\.so: .*damaged"):
                strew.load(path)


def test_the_tool_refuses_damaged_weights(libraries, tmp_path):
    weight = np.float32([2000, 2002]).tobytes()
    assert weight in libraries[2]
    (tmp_path / "model.so").write_bytes(libraries[2].replace(weight, bytes(8)))
    assert "checksum does not match" in Folder(tmp_path).fail([STREW_RUN, "model.so"])


def test_the_tool_refuses_a_damaged_start(libraries, tmp_path):
    for damaged in (b"", bytes(64) + libraries[2][64:]):
        (tmp_path / "model.so").write_bytes(damaged)
        assert "damaged" in Folder(tmp_path).fail([STREW_RUN, "model.so"])


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, "-q", "-p", "no:cacheprovider", *sys.argv[1:]]))
