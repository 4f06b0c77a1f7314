"""What a call from Python costs outside a program that has 300 placed weights."""

import ctypes
import statistics
import tempfile
import time
from collections.abc import Callable

import numpy as np
import strew
import torch
from strew import _native

WEIGHTS, WIDTH = 300, 8


def median_seconds(job: Callable[[], object]) -> float:
    times = []
    for _ in range(2000):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def overhead(program: strew.Program, x: object) -> float:
    """A whole call, less a bare launch of the same buffers."""
    whole = median_seconds(lambda: program(x))
    kept = program(x)  # The launches write to it.
    assert program._call is not None
    launch, handle = _native.runtime().strew_call_launch, program._call.handle
    launch.restype = ctypes.c_void_p
    bare = median_seconds(lambda: launch(handle))
    del kept
    return whole - bare


def main() -> None:
    model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(WEIGHTS // 2)))
    x = np.ones((2, WIDTH), np.float32)
    program = strew.compile(
        model, torch.from_numpy(x), mesh={"dp": 2}, placements={"input": "shard(0)"}
    )
    print(f"following the module: {1e6 * overhead(program, x):.0f} us")
    program.place({name: each.clone() for name, each in model.state_dict().items()})
    print(f"placed in the module's program: {1e6 * overhead(program, x):.0f} us")
    with tempfile.TemporaryDirectory() as folder:
        program.save(f"{folder}/model.so")
        loaded = strew.load(f"{folder}/model.so")
    loaded.place(model.state_dict())
    print(f"placed in a loaded library: {1e6 * overhead(loaded, x):.0f} us")


if __name__ == "__main__":
    main()
