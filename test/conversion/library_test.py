"""Compiled libraries through the C API: the bytes in the caller's own buffers."""

import ctypes
import itertools
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import call, count, draw, tensor

RUNTIME = ctypes.CDLL(str(Path(os.environ["STREW_BIN"]).parent / "runtime/libstrew_runtime.so"))
ARGUMENT, RESULT = 0, 1
GUARD = 0x5A


class ContextOptions(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_size_t),
        ("target", ctypes.c_int),
        ("launch", ctypes.c_int),
        ("rank_count", ctypes.c_int64),
    )


def invoke(name, *arguments):
    function = getattr(RUNTIME, f"strew_{name}")
    function.restype = ctypes.c_void_p
    error = function(
        *(ctypes.c_int64(each) if isinstance(each, int) else each for each in arguments)
    )
    RUNTIME.strew_error_message.restype = ctypes.c_char_p
    assert not error, RUNTIME.strew_error_message(ctypes.c_void_p(error))


def launch(folder, source, arguments, results, sizes=()):
    """Each list has, for each rank, the arrays whose memory the program gets as it is."""
    (folder / "program.mlir").write_text(source)
    done = call("strew-compile", folder / "program.mlir", "-o", folder / "program.so")
    assert done.returncode == 0, done.stderr
    program, context, step = (ctypes.c_void_p() for _ in range(3))
    options = ContextOptions(ctypes.sizeof(ContextOptions), rank_count=len(arguments))
    invoke("program_load", bytes(folder / "program.so"), ctypes.byref(program))
    invoke("context_create", ctypes.byref(options), ctypes.byref(context))
    invoke(
        "call_create",
        context,
        program,
        0,
        (ctypes.c_int64 * len(sizes))(*sizes),
        len(sizes),
        ctypes.byref(step),
    )
    workspaces = []
    for rank in range(len(arguments)):
        for role, arrays in ((ARGUMENT, arguments[rank]), (RESULT, results[rank])):
            for number, array in enumerate(arrays):
                invoke("call_set_buffer", step, rank, role, number, array.ctypes.data)
        size = ctypes.c_size_t()
        invoke("call_workspace_size", step, rank, ctypes.byref(size))
        memory = np.full(size.value + 512, GUARD, np.uint8)
        memory = memory[-memory.ctypes.data % 256 :]
        invoke("call_set_workspace", step, rank, memory.ctypes.data, size.value)
        workspaces.append((memory, size.value))
    invoke("call_launch", step)
    for name, handle in (("call", step), ("context", context), ("program", program)):
        getattr(RUNTIME, f"strew_{name}_destroy")(handle)
    assert all(np.all(memory[size:] == GUARD) for memory, size in workspaces)
    return max(size for _, size in workspaces)


def in_memory(array, order):
    """The elements as they lie when dimension d has place order[d], 0 being innermost."""
    return np.ascontiguousarray(array.transpose(np.argsort(order)[::-1]))


def attributes(order, placement):
    places = ", ".join(map(str, order))
    return f"{{strew.stride_order = array<i64: {places}>, strew.sharding = #strew.sharding<@mesh, [{placement}]>}}"


def piece(array, dim, rank, ranks):
    chunk = -(-array.shape[dim] // ranks)
    return array.take(range(rank * chunk, min((rank + 1) * chunk, array.shape[dim])), dim)


@pytest.mark.parametrize("rank", [2, 3, 4])
@pytest.mark.parametrize(("ranks", "dim"), [(1, 0), (2, 0), (2, -1)])
def test_products_in_every_order(tmp_path, rank, ranks, dim):
    """Each result takes its own lhs, whose orders come round in reverse."""
    orders = list(itertools.permutations(range(rank)))
    batch = [5, 3][: rank - 2]
    a, b, c = tensor([*batch, 7, 4]), tensor([*batch, 4, 6]), tensor([*batch, 7, 6])
    cut = f"shard({dim % rank})"
    left, right = ("replicate", cut) if dim else (cut, cut if batch else "replicate")
    numbers = range(len(orders))
    source = f"""strew.mesh @mesh [x = {ranks}]
    func.func @main({"".join(f"%a{i}: {a} {attributes(orders[~i], left)}, " for i in numbers)}
                    %b: {b} {attributes(range(rank)[::-1], right)})
        -> ({", ".join(f"{c} {attributes(order, cut)}" for order in orders)}) {{
      {" ".join(f"%c{i} = strew.matmul %a{i}, %b : ({a}, {b}) -> {c}" for i in numbers)}
      return {", ".join(f"%c{i}" for i in numbers)} : {", ".join([c] * len(orders))}
    }}"""
    xs, y = [draw(*batch, 7, 4, seed=i) for i in numbers], draw(*batch, 4, 6)

    def held(array, placement, order, owner):
        return in_memory(
            array if placement == "replicate" else piece(array, dim, owner, ranks), order
        )

    arguments = [
        [
            *(held(xs[i], left, orders[~i], owner) for i in numbers),
            held(y, right, range(rank)[::-1], owner),
        ]
        for owner in range(ranks)
    ]
    originals = [[array.copy() for array in each] for each in arguments]
    wanted = [[held(xs[i] @ y, cut, orders[i], owner) for i in numbers] for owner in range(ranks)]
    results = [[np.full_like(array, np.nan) for array in each] for each in wanted]
    launch(tmp_path, source, arguments, results)
    for got, want in zip(
        itertools.chain(*results, *arguments), itertools.chain(*wanted, *originals), strict=True
    ):
        np.testing.assert_allclose(got, want, atol=1e-5)
    # One copy for each lhs and each result whose innermost dimension is a batch.
    assert count(source, "product", "copy") == [
        len(orders),
        2 * sum(0 in order[:-2] for order in orders),
    ]


def test_alias_is_the_callers_buffer(tmp_path):
    source = """func.func @main(%cache: tensor<?x3xf32> {strew.stride_order = array<i64: 0, 1>}, %row: tensor<3xf32>)
        -> (tensor<?x3xf32> {strew.alias = 0}) {
      %new = tensor.insert_slice %row into %cache[2, 0] [1, 3] [1, 1] : tensor<3xf32> into tensor<?x3xf32>
      return %new : tensor<?x3xf32>
    }"""
    cache, row = draw(5, 3), draw(3)
    memory = in_memory(cache, [0, 1])
    assert launch(tmp_path, source, [[memory, row]], [[]], [5]) == 0
    cache[2] = row
    np.testing.assert_array_equal(memory, cache.T)


@pytest.mark.parametrize("rows", [0, 1, 1000])
def test_workspace_holds_two_links_of_a_chain(tmp_path, rows):
    x, w = "tensor<?x16xf32>", "tensor<16x16xf32>"
    links = " ".join(f"%x{i + 1} = strew.matmul %x{i}, %w : ({x}, {w}) -> {x}" for i in range(6))
    source = f"func.func @main(%x0: {x}, %w: {w}) -> {x} {{ {links} return %x6 : {x} }}"
    values, weight, result = draw(rows, 16), draw(16, 16) / 4, np.zeros((rows, 16), np.float32)
    assert launch(tmp_path, source, [[values, weight]], [[result]], [rows]) == 2 * values.nbytes
    np.testing.assert_allclose(result, values @ np.linalg.matrix_power(weight, 6), atol=1e-4)


def test_library_finds_libm_and_half_precision_helpers(tmp_path):
    source = """func.func @main(%x: tensor<5xf64>) -> tensor<5xf16> {
      %y = math.atanh %x : tensor<5xf64>
      %z = arith.truncf %y : tensor<5xf64> to tensor<5xbf16>
      %w = arith.extf %z : tensor<5xbf16> to tensor<5xf64>
      %v = arith.truncf %w : tensor<5xf64> to tensor<5xf16>
      return %v : tensor<5xf16>
    }"""
    x, result = np.linspace(-0.9, 0.9, 5), np.zeros(5, np.float16)
    launch(tmp_path, source, [[x]], [[result]])
    np.testing.assert_allclose(result, np.arctanh(x), rtol=2**-8)
    library = (tmp_path / "program.so").read_bytes()
    assert b"libm.so" in library
    assert b"LLVM-" not in library
    assert b"libgcc" not in library


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, *sys.argv[1:]]))
