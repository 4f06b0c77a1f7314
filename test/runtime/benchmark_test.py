"""The benchmark's programs give the same bits and counts under mpirun as on threads."""

import json
import math
import sys

import pytest
from mpirun import mpirun
from running import STREW_RUN, Folder

from bench import cases
from bench.emit import emit


@pytest.mark.parametrize("name", cases.CASES)
def test_processes_give_what_threads_give(tmp_path, name):
    folder = Folder(tmp_path)
    graph = cases.build(name, "small")
    command = [
        STREW_RUN,
        folder.compile(emit(graph)),
        "--rank-threads=1",
        "--statistics=stats.json",
    ]
    for index, array in enumerate(graph.random_inputs(0)):
        folder.save(f"in{index}.npy", array)
        command.append(f"--input=in{index}.npy")
    outputs = [tmp_path / f"out{index}.npy" for index in range(len(graph.outputs))]
    command += [f"--output={path}" for path in outputs]

    def outcome(*launcher):
        folder.succeed([*launcher, *command])
        results = [path.read_bytes() for path in outputs]
        for path in outputs:
            path.unlink()
        return results, json.loads((tmp_path / "stats.json").read_text()) | {"seconds": None}

    assert outcome(*mpirun(), "-n", str(math.prod(graph.mesh.values()))) == outcome()


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, "-q", "-p", "no:cacheprovider", *sys.argv[1:]]))
