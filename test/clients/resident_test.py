"""What the Python package does to avoid copies and waits."""

import os
import pty
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import strew
from strew import _cache, _calls, _compiler, _stored

STEPS = """
!t = tensor<4x6xf32>
func.func @add(%state: !t, %x: !t) -> (!t {strew.alias = 0}) {
  %new = arith.addf %state, %x : !t
  return %new : !t
}
func.func @scale(%state: !t, %x: !t) -> !t {
  %y = arith.mulf %state, %x : !t
  return %y : !t
}"""
X = np.arange(24, dtype=np.float32).reshape(4, 6)


def build(entry, placement="shard(1)", **options):
    return strew.compile(STEPS, entry=entry, mesh={"tp": 2}, placements={"*": placement}, **options)


@pytest.fixture
def moves(monkeypatch):
    """The names of the tensors that are scattered or gathered."""
    names = []
    for method in "scatter", "gather":
        own = getattr(_stored.Stored, method)

        def note(self, *args, inner=own, **kwargs):
            names.append(self.tensor.name)
            return inner(self, *args, **kwargs)

        monkeypatch.setattr(_stored.Stored, method, note)
    return names


def test_state_that_is_passed_back_stays_on_the_ranks(moves):
    add, start = build("add"), np.zeros_like(X)
    state = add(start, X)
    for _ in range(3):
        state = add(state, X)
    assert moves == ["state", *["x"] * 4]
    assert [each.shape for each in state.pieces] == [(4, 3)] * 2
    np.testing.assert_array_equal(state, 4 * X)
    assert (state + 1).sum() == (4 * X + 1).sum() and state[1, 2] == 32 and not start.any()


def test_an_old_state_is_kept_if_it_was_read_and_refused_if_not():
    add = build("add")
    add.place({"state": np.zeros_like(X)})
    first = add(X)
    assert first.max() == 23
    second, third = add(X), add(X)
    np.testing.assert_array_equal(first, X)
    np.testing.assert_array_equal(third, 3 * X)
    np.testing.assert_array_equal(build("scale")(first, X), X * X)
    with pytest.raises(strew.Error, match="a later call has updated this array"):
        np.array(second)
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(third)[0] = 1


def test_programs_share_a_context_and_placed_arrays(moves):
    add = build("add")
    scale, by_rows = (build("scale", p, context=add.context) for p in ("shard(1)", "shard(0)"))
    add.place({"state": X})
    scale.place(add.placed)
    add(X)
    np.testing.assert_array_equal(scale(X), 2 * X * X)
    assert moves.count("state") == 1
    np.testing.assert_array_equal(by_rows(add(X), X), 3 * X * X)
    with pytest.raises(ValueError, match="as many ranks"):
        strew.compile(STEPS, entry="add", mesh={"tp": 3}, context=add.context)


def test_pieces_are_borrowed_where_they_lie(monkeypatch):
    seen, bind = [], _calls.Call.bind

    def note(self, tensor, stored):
        seen.append([piece.ctypes.data for piece in stored.buffers])
        bind(self, tensor, stored)

    monkeypatch.setattr(_calls.Call, "bind", note)
    program = build("scale", "shard(0)")
    y = program(X, X)
    assert seen == [[each.ctypes.data, each[2:].ctypes.data] for each in (X, X, y)]
    np.testing.assert_array_equal(program(np.asfortranarray(2 * X), X), 2 * X * X)
    np.testing.assert_array_equal(y, X * X)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STREW_LIBRARY_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_library_is_compiled_once(cache, tmp_path, monkeypatch):
    profile = tmp_path / "profile.json"
    profile.write_text('{"base": "cpu"}')
    with ThreadPoolExecutor(4) as pool:
        first, *_ = pool.map(lambda _: build("scale", hardware=profile), range(4))
    (entry,) = cache.iterdir()
    kinds, compile_now = [], _compiler._compile
    monkeypatch.setattr(_compiler, "_compile", lambda x: kinds.append(x.emit) or compile_now(x))

    def compiles():
        kinds.clear()
        again = build("scale", hardware=profile)
        np.testing.assert_array_equal(again(X, X), X * X)
        assert again.report["arguments"] == first.report["arguments"]
        return strew._native.EMIT_LIBRARY in kinds

    assert not compiles()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert compiles() and not compiles()
    profile.write_text('{"base": "cpu", "flops": 1e9}')
    assert compiles()


def test_the_cache_makes_room(cache, monkeypatch):
    monkeypatch.setattr(_cache, "_MOST_BYTES", 300)
    for age, key in enumerate("ab"):
        _cache.write(key, bytes(100))
        os.utime(cache / f"{key}.entry", (age, age))
    assert _cache.read("a")
    _cache.write("c", bytes(100))
    assert [bool(_cache.read(key)) for key in "abc"] == [True, False, True]


def test_a_cache_that_cannot_be_written_is_a_warning(cache):
    cache.touch()
    with pytest.warns(UserWarning, match="cannot cache in"):
        np.testing.assert_array_equal(build("scale")(X, X), X * X)


def test_progress_shows_only_on_a_terminal():
    script = """if True:
        import time, strew._progress as p
        p._SECONDS_OF_SILENCE = 0.01
        with p.progress("compiling"):
            time.sleep(0.3)"""
    screen, terminal = pty.openpty()
    subprocess.run([sys.executable, "-c", script], stderr=terminal, check=True)
    shown = os.read(screen, 1 << 16)
    assert b"strew: compiling, 0 s" in shown and shown.endswith(b"\r\x1b[K")
    assert not subprocess.run([sys.executable, "-c", script], capture_output=True).stderr


def test_a_large_result_is_joined_by_several_threads():
    text = """
    !t = tensor<1x2049x4099xf32>
    func.func @main(%x: !t) -> !t {
      %y = arith.addf %x, %x : !t
      return %y : !t
    }"""
    x = np.random.default_rng(0).random((1, 2049, 4099), np.float32)
    program = strew.compile(text, mesh={"tp": 2}, placements={"x": "shard(2)"})
    assert program.report["results"][0]["sharding"] == "shard(2)"
    np.testing.assert_array_equal(program(x), 2 * x)


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, "-p", "no:cacheprovider", *sys.argv[1:]]))
