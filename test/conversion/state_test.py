"""In-place updates, loops, branches and dynamic sizes against NumPy."""

import sys

import numpy as np
import pytest
from harness import RunError, check, count, draw, host_program, run

T = "tensor<4x4xf32>"


def binary(result, op, a, b, shape=T):
    return (
        f"{result} = linalg.{op} ins({a}, {b} : {shape}, {shape}) outs({a} : {shape}) -> {shape}\n"
    )


def transpose(result, a):
    return f"{result} = linalg.transpose ins({a} : {T}) outs({a} : {T}) permutation = [1, 0]\n"


def test_cache_update_copies_only_the_update():
    program = """func.func @main(%cache: tensor<2x64x8xf32>, %new: tensor<2x1x8xf32>, %at: index)
        -> (tensor<2x64x8xf32> {strew.alias = 0}, tensor<2x64xf32>) {
      %updated = tensor.insert_slice %new into %cache[0, %at, 0] [2, 1, 8] [1, 1, 1]
          : tensor<2x1x8xf32> into tensor<2x64x8xf32>
      %scores = strew.einsum "btd,bud->bt" %updated, %new : (tensor<2x64x8xf32>, tensor<2x1x8xf32>) -> tensor<2x64xf32>
      return %updated, %scores : tensor<2x64x8xf32>, tensor<2x64xf32>
    }"""
    cache, new = draw(2, 64, 8), draw(2, 1, 8)
    updated = cache.copy()
    updated[:, 5:6] = new
    check(program, [cache, new, np.int64(5)], updated, np.einsum("btd,bud->bt", updated, new))
    assert count(program, "copy", "kernel", "alloc") == [1, 0, 0]
    assert "sizes [2, 8] strides [512, 1]" in host_program(program)


def test_momentum_step_is_in_place():
    program = f"""func.func @main(%w: {T}, %m: {T}, %g: {T}) -> ({T} {{strew.alias = 0}}, {T} {{strew.alias = 1}}) {{
      {binary("%decayed", "mul", "%m", "%m")} {binary("%m2", "add", "%decayed", "%g")} {binary("%w2", "sub", "%w", "%m2")}
      return %w2, %m2 : {T}, {T}
    }}"""
    w, m, g = (draw(4, 4, seed=seed) for seed in range(3))
    check(program, [w, m, g], w - (m * m + g), m * m + g)
    assert count(program, "copy", "alloc") == [0, 0]


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        (f"return %y, %x : {T}, {T}", lambda x, y: (y, x)),
        (transpose("%a", "%x") + f"return %a, %x : {T}, {T}", lambda x, y: (x.T, x)),
        (
            transpose("%t", "%x") + binary("%a", "add", "%t", "%x") + f"return %a, %y : {T}, {T}",
            lambda x, y: (x.T + x, y),
        ),
        (
            binary("%a", "add", "%x", "%y")
            + binary("%b", "mul", "%x", "%y")
            + f"return %a, %b : {T}, {T}",
            lambda x, y: (x + y, x * y),
        ),
        (
            binary("%a", "matmul", "%x", "%y") + f"return %a, %a : {T}, {T}",
            lambda x, y: (x @ y + x,) * 2,
        ),
        (
            f"""%s = tensor.extract_slice %x[0, 0] [3, 4] [1, 1] : {T} to tensor<3x4xf32>
            %a = tensor.insert_slice %s into %x[1, 0] [3, 4] [1, 1] : tensor<3x4xf32> into {T}
            return %a, %y : {T}, {T}""",
            lambda x, y: (np.vstack([x[:1], x[:3]]), y),
        ),
    ],
)
def test_old_values_survive_aliasing(body, wanted):
    program = f"func.func @main(%x: {T}, %y: {T}) -> ({T} {{strew.alias = 0}}, {T} {{strew.alias = 1}}) {{ {body} }}"
    x, y = draw(4, 4), draw(4, 4, seed=1)
    check(program, [x, y], *wanted(x, y))


CONSTANTS = "%c0 = arith.constant 0 : index\n%c1 = arith.constant 1 : index\n"


@pytest.mark.parametrize("steps", [0, 3])
def test_for_swaps_and_keeps_its_start(steps):
    program = f"""func.func @main(%x: {T}, %y: {T}, %n: index) -> ({T}, {T}, {T}) {{ {CONSTANTS}
      {binary("%start", "add", "%x", "%y")}
      %r:3 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %start, %b = %start, %same = %y) -> ({T}, {T}, {T}) {{
        {binary("%p", "matmul", "%a", "%same")} {binary("%s", "sub", "%p", "%start")} {transpose("%t", "%a")}
        {binary("%u", "add", "%s", "%b")}
        scf.yield %u, %t, %same : {T}, {T}, {T}
      }}
      return %r#0, %r#1, %r#2 : {T}, {T}, {T}
    }}"""
    x, y = draw(4, 4), draw(4, 4, seed=1)
    a = b = x + y
    for _ in range(steps):
        a, b = a @ y + a - (x + y) + b, a.T
    done = check(program, [x, y, np.int64(steps)], a, b, y)
    assert done.statistics["matmul_flops"] == steps * 128


@pytest.mark.parametrize(
    ("counter", "start", "end", "step"),
    [
        ("i8", -100, 100, 20),
        ("i8", 100, -100, 20),
        ("i32", -(2**30), 2**30, 2**29),
        ("i8", 0, 127, 50),
        ("i16", 0, 32000, 10000),
    ],
)
def test_counters_near_the_end_of_their_type(counter, start, end, step):
    program = f"""func.func @main(%x: {T}) -> {T} {{
      %start = arith.constant {start} : {counter}
      %end = arith.constant {end} : {counter}
      %step = arith.constant {step} : {counter}
      %y = scf.for %i = %start to %end step %step iter_args(%sum = %x) -> {T} : {counter} {{
        {binary("%next", "add", "%sum", "%x")}
        scf.yield %next : {T}
      }}
      return %y : {T}
    }}"""
    x = draw(4, 4)
    check(program, [x], x * (1 + len(range(start, end, step))))


def test_scan_writes_rows_into_the_result():
    program = f"""func.func @main(%x: {T}) -> {T} {{ {CONSTANTS}
      %c4 = arith.constant 4 : index
      %e = tensor.empty() : {T}
      %zeros = arith.constant dense<0.0> : tensor<4xf32>
      %r = scf.for %i = %c0 to %c4 step %c1 iter_args(%all = %e) -> {T} {{
        %n = arith.addi %i, %c1 : index
        %head = tensor.extract_slice %x[0, 0] [%n, 4] [1, 1] : {T} to tensor<?x4xf32>
        %gram = strew.einsum "ik,jk->ij" %head, %x : (tensor<?x4xf32>, {T}) -> tensor<?x4xf32>
        %sum = linalg.reduce {{ arith.addf }} ins(%gram : tensor<?x4xf32>) outs(%zeros : tensor<4xf32>) dimensions = [0]
        %next = tensor.insert_slice %sum into %all[%i, 0] [1, 4] [1, 1] : tensor<4xf32> into {T}
        scf.yield %next : {T}
      }}
      return %r : {T}
    }}"""
    x = draw(4, 4)
    check(program, [x], (x @ x.T).cumsum(0))
    planned = host_program(program, "--strew-plan-memory")
    assert planned.count("strew_host.copy") == 1
    assert "strew_host.alloc" not in planned


def test_while_on_data():
    program = f"""func.func @main(%x: {T}) -> ({T}, {T}) {{ {CONSTANTS}
      %limit = arith.constant 100.0 : f32
      %r:2 = scf.while (%a = %x) : ({T}) -> ({T}, {T}) {{
        {binary("%twice", "add", "%a", "%a")}
        %corner = tensor.extract %twice[%c0, %c0] : {T}
        %go = arith.cmpf olt, %corner, %limit : f32
        scf.condition(%go) %twice, %a : {T}, {T}
      }} do {{
      ^bb0(%p: {T}, %q: {T}):
        {transpose("%t", "%q")} {binary("%s", "add", "%p", "%t")}
        scf.yield %s : {T}
      }}
      return %r#0, %r#1 : {T}, {T}
    }}"""
    a = x = np.abs(draw(4, 4))
    while 2 * a[0, 0] < 100:
        a = 2 * a + a.T
    check(program, [x], 2 * a, a)


@pytest.mark.parametrize("taken", [False, True])
def test_branch_updates_in_place(taken):
    program = f"""func.func @main(%x: {T}, %row: tensor<4xf32>, %flag: i1) -> ({T} {{strew.alias = 0}}) {{
      %r = scf.if %flag -> {T} {{
        %new = tensor.insert_slice %row into %x[2, 0] [1, 4] [1, 1] : tensor<4xf32> into {T}
        scf.yield %new : {T}
      }} else {{
        scf.yield %x : {T}
      }}
      return %r : {T}
    }}"""
    x, row = draw(4, 4), draw(4)
    check(program, [x, row, np.bool_(taken)], np.vstack([x[:2], row, x[3]]) if taken else x)
    assert count(program, "copy", "alloc") == [1, 0]


@pytest.mark.parametrize("length", [0, 3, 40])
def test_sizes_that_depend_on_data(length):
    d = "tensor<?xf32>"
    program = f"""func.func @main(%x: tensor<40xf32>, %lengths: tensor<1xi64>) -> tensor<f32> {{ {CONSTANTS}
      %length = tensor.extract %lengths[%c0] : tensor<1xi64>
      %n = arith.index_cast %length : i64 to index
      %head = tensor.extract_slice %x[0] [%n] [1] : tensor<40xf32> to {d}
      %c9 = arith.constant 9 : index
      %short = arith.cmpi slt, %n, %c9 : index
      %joined = tensor.concat dim(0) %head, %head : ({d}, {d}) -> {d}
      %picked = scf.if %short -> {d} {{
        scf.yield %joined : {d}
      }} else {{
        {binary("%square", "mul", "%head", "%head", d)}
        scf.yield %square : {d}
      }}
      %zero = arith.constant dense<0.0> : tensor<f32>
      %sum = linalg.reduce {{ arith.addf }} ins(%picked : {d}) outs(%zero : tensor<f32>) dimensions = [0]
      return %sum : tensor<f32>
    }}"""
    x = draw(40)
    check(program, [x, np.array([length])], 2 * x[:length].sum() if length < 9 else x @ x)


@pytest.mark.parametrize("sizes", [(0, 3), (2, 0), (1, 1), (3, 700)])
def test_dynamic_sizes(sizes):
    x, t, flat = "tensor<?x?x6xf32>", "tensor<?x6x?xf32>", "tensor<?xf32>"
    program = f"""func.func @main(%x: {x}, %w: tensor<6x6xf32>) -> {flat} {{ {CONSTANTS}
      %b = tensor.dim %x, %c0 : {x}
      %s = tensor.dim %x, %c1 : {x}
      %y = strew.matmul %x, %w : ({x}, tensor<6x6xf32>) -> {x}
      %z = strew.matmul %y, %w : ({x}, tensor<6x6xf32>) -> {x}
      {binary("%sum", "add", "%y", "%z", x)}
      %e = tensor.empty(%b, %s) : {t}
      %t = linalg.transpose ins(%sum : {x}) outs(%e : {t}) permutation = [0, 2, 1]
      %flat = strew.view %t : ({t}) -> {flat}
      return %flat : {flat}
    }}"""
    values, w = draw(*sizes, 6), draw(6, 6)
    check(program, [values, w], (values @ w + values @ w @ w).transpose(0, 2, 1).ravel())


def test_result_size_from_a_scalar():
    program = """func.func @main(%x: tensor<9xf32>, %n: index) -> tensor<?xf32> {
      %head = tensor.extract_slice %x[1] [%n] [2] : tensor<9xf32> to tensor<?xf32>
      return %head : tensor<?xf32>
    }"""
    x = draw(9)
    check(program, [x, np.int64(3)], x[1:7:2])


def test_loop_result_has_the_size_of_its_start():
    d = "tensor<?xf32>"
    program = f"""func.func @main(%x: {d}, %y: {d}) -> {d} {{ {CONSTANTS}
      %r = scf.while (%a = %x) : ({d}) -> {d} {{
        %first = tensor.extract %a[%c0] : {d}
        %limit = arith.constant 3.5 : f32
        %go = arith.cmpf olt, %first, %limit : f32
        scf.condition(%go) %a : {d}
      }} do {{
      ^bb0(%b: {d}):
        {binary("%sum", "add", "%y", "%b", d)}
        scf.yield %sum : {d}
      }}
      return %r : {d}
    }}"""
    x, y = np.zeros(3, np.float32), np.arange(1, 4, dtype=np.float32)
    check(program, [x, y], 4 * y)


def test_growing_loop_value_is_an_error():
    d = "tensor<?xf32>"
    program = f"""func.func @main(%x: {d}, %n: index) -> f32 {{ {CONSTANTS}
      %r = scf.for %i = %c0 to %n step %c1 iter_args(%a = %x) -> {d} {{
        %longer = tensor.concat dim(0) %a, %a : ({d}, {d}) -> {d}
        scf.yield %longer : {d}
      }}
      %first = tensor.extract %r[%c0] : {d}
      return %first : f32
    }}"""
    with pytest.raises(RunError, match="changed its shape"):
        run(program, [draw(3), np.int64(2)])


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, *sys.argv[1:]]))
