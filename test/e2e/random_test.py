"""strew.random against NumPy's arithmetic for Threefry, which a published vector checks in turn."""

import numpy as np
import pytest

from test.e2e.sharded import SLOW_LINKS, check_on, kinds, main, program


def threefry(key, counters):
    keys = [np.uint32(key >> 32), np.uint32(key & 0xFFFFFFFF)]
    keys.append(keys[0] ^ keys[1] ^ np.uint32(0x1BD11BDA))
    a, b = (counters >> 32).astype(np.uint32) + keys[0], counters.astype(np.uint32) + keys[1]
    for turn in range(1, 6):
        for distance in (13, 15, 26, 6) if turn % 2 else (17, 29, 16, 24):
            a = a + b
            b = (b << distance | b >> 32 - distance) ^ a
        a, b = a + keys[turn % 3], b + keys[(turn + 1) % 3] + np.uint32(turn)
    return a, b


def test_the_oracle():
    """From the known answers of the Random123 library."""
    a, b = threefry(0x13198A2E03707344, np.array([0x243F6A8885A308D3]))
    assert (a[0], b[0]) == (0xC4923A9C, 0x483DF7A0)


@pytest.mark.parametrize("rows", [1, 7])
@pytest.mark.parametrize(
    "placements", ["shard(0), shard(1)", "shard(1), shard(1)", "replicate, shard(0)"]
)
def test_bits_do_not_depend_on_the_placement(rows, placements):
    body = """
    %key = tensor.extract %seed[] : !seed
    %zero = arith.constant 0 : index
    %rows = tensor.dim %like, %zero : !like
    %narrow = strew.random %key sizes(%rows) : !narrow
    %wide = strew.random %key : !wide
    """
    results = [f"narrow: ?x11xi32 @ {placements}", f"wide: 7x11xi64 @ {placements}"]
    key = 0x123456789ABCDEF
    a, b = threefry(key, np.arange(77).reshape(7, 11))
    text = program(
        "a = 2, b = 3", ["seed: i64", "like: ?xf32 @ replicate, replicate"], results, body
    )
    inputs = [np.array(key), np.zeros(rows, np.float32)]
    wide = (a.astype(np.uint64) << 32 | b).view(np.int64)
    assert not kinds(check_on(SLOW_LINKS, text, inputs, (a ^ b).view(np.int32)[:rows], wide))


if __name__ == "__main__":
    main(__file__)
