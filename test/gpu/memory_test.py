"""A rank on the simulated device holds no more than the report says, and than the limit allows."""

import json
import os
import re
import subprocess
import sys

import pytest

from bench import cases
from bench.emit import emit

MIB = 2**20


def tool(name, folder, mlir, *flags):
    (folder / "program.mlir").write_text(mlir)
    path = os.path.join(os.environ.get("STREW_SIMULATED_BIN", "test/gpu/tools"), name)
    command = [path, folder / "program.mlir", "--target=cuda", *flags]
    return subprocess.run(command, capture_output=True, text=True)


def figure(name, folder, mlir, flag, field, *flags):
    done = tool(name, folder, mlir, f"{flag}={folder}/figures.json", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "figures.json").read_text())[field]


def peak(folder, mlir, *flags):
    return figure("strew-compile", folder, mlir, "--report", "peak_bytes", *flags)


def held(folder, mlir, *flags):
    return figure("strew-run", folder, mlir, "--statistics", "allocated_bytes", *flags)


def placed(name, type_, placement):
    return f"{name}{type_} {{strew.sharding = #strew.sharding<@mesh, [{placement}]>}}"


def function(arguments, results, body):
    signature = f"({', '.join(arguments)}) -> ({', '.join(results)})"
    return f"strew.mesh @mesh [x = 4]\nfunc.func @main{signature} {{\n{body}\n}}"


def gathered_weights(layers):
    """Each weight is 1 MiB when it is whole."""
    x, w = "tensor<4x512xf32>", "tensor<512x512xf32>"
    body = "".join(
        f"%whole{i} = strew.redistribute %w{i} to <@mesh, [replicate]> : {w}\n"
        f"%y{i} = strew.matmul %x{i}, %whole{i} : ({x}, {w}) -> {x}\n"
        f"%x{i + 1} = strew.redistribute %y{i} to <@mesh, [shard(0)]> : {x}\n"
        for i in range(layers)
    )
    weights = [placed(f"%w{i}: ", w, "shard(0)") for i in range(layers)]
    arguments = [placed("%x0: ", x, "shard(0)"), *weights]
    return function(arguments, [placed("", x, "shard(0)")], f"{body}return %x{layers} : {x}")


def as_local(folder, mlir):
    """So that a limit cannot change the plan."""
    done = tool("strew-compile", folder, mlir, "--emit=spmd", "--no-implicit-collectives")
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("name", cases.CASES)
def test_the_benchmark_cases(name, tmp_path):
    mlir = emit(cases.build(name, "small"))
    assert held(tmp_path, mlir) <= peak(tmp_path, mlir)


def test_the_report_counts_the_staging_buffer(tmp_path):
    x = "tensor<64x64xf32>"
    mlir = function(
        [placed("%x: ", x, "shard(1)")], [placed("", x, "replicate")], f"return %x : {x}"
    )
    assert held(tmp_path, mlir) == peak(tmp_path, mlir) == 4096 + 16384 + 16384


def test_gathers_start_early_only_as_far_as_the_limit_allows(tmp_path):
    local = as_local(tmp_path, gathered_weights(4))
    assert 3 * MIB <= held(tmp_path, local) == peak(tmp_path, local) < 3.1 * MIB
    assert peak(tmp_path, local, "--memory-limit=4MiB") == peak(tmp_path, local)
    tight = "--memory-limit=2.5MiB"
    assert 2 * MIB <= held(tmp_path, local, tight) <= peak(tmp_path, local, tight) < 2.1 * MIB
    refused = tool("strew-compile", tmp_path, local, "--memory-limit=2MiB", "--report=-")
    assert refused.returncode == 1 and re.search(r"needs \d+ bytes a rank", refused.stderr)


def test_the_solver_keeps_what_is_held_within_the_limit(tmp_path):
    assert held(tmp_path, gathered_weights(4), "--memory-limit=2.5MiB") <= 2.5 * MIB


def test_sent_gradients_do_not_pile_up(tmp_path):
    x, w, count = "tensor<8x512xf32>", "tensor<512x512xf32>", 8
    body = "".join(
        f'%g{i} = strew.einsum "bm,bn->mn" %x{i}, %x{i} : ({x}, {x}) -> {w}\n'
        f"%p{i} = strew.redistribute %g{i} to <@mesh, [partial(sum)]> : {w}\n"
        for i in range(count)
    )
    body += f"return {', '.join(f'%p{i}' for i in range(count))} : {', '.join([w] * count)}"
    arguments = [placed(f"%x{i}: ", x, "shard(0)") for i in range(count)]
    mlir = function(arguments, [placed("", w, "shard(0)")] * count, body)
    # The results take 2 MiB. One gradient is made while two are sent.
    assert held(tmp_path, mlir) < 5.2 * MIB


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, "-q", "-p", "no:cacheprovider", *sys.argv[1:]]))
