"""Buffers that are shared, carried or never used keep their contents apart."""

import sys

import numpy as np
import pytest
from harness import check, draw, generic, tensor

INDICES = "".join(f"%c{n} = arith.constant {n} : index\n" for n in (0, 1, 3, 100))


def combined(op, a="%a", b="%b"):
    return f"%r = arith.{op} {a}, {b} : f32\nlinalg.yield %r : f32"


@pytest.mark.parametrize("threads", [1, 3])
def test_attention_that_returns_its_row_statistics(threads):
    x, s, row = tensor([4, 256, 16]), tensor([4, 256, 256]), tensor([4, 256])
    shifted = "%d = arith.subf %a, %b : f32\n%r = math.exp %d : f32\nlinalg.yield %r : f32"
    program = f"""func.func @main(%q: {x}, %k: {x}, %v: {x}) -> ({x}, {row}, {row}) {{
      %s = strew.einsum "hqd,hkd->hqk" %q, %k : ({x}, {x}) -> {s}
      %low = arith.constant dense<-1.0e30> : {row}
      %zero = arith.constant dense<0.0> : {row}
      {generic("%m", "hij->hi", {"%s": s}, {"%low": row}, combined("maximumf", b="%o0"))}
      {generic("%e", "hij,hi->hij", {"%s": s, "%m": row}, {"%s": s}, shifted)}
      {generic("%l", "hij->hi", {"%e": s}, {"%zero": row}, combined("addf", b="%o0"))}
      {generic("%p", "hij,hi->hij", {"%e": s, "%l": row}, {"%e": s}, combined("divf"))}
      %o = strew.einsum "hqk,hkd->hqd" %p, %v : ({s}, {x}) -> {x}
      return %o, %m, %l : {x}, {row}, {row}
    }}"""
    q, k, v = (draw(4, 256, 16, seed=seed) for seed in range(3))
    scores = q.astype(float) @ k.swapaxes(1, 2)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    wanted = weights @ v / weights.sum(-1, keepdims=True), scores.max(-1), weights.sum(-1)
    check(program, [q, k, v], *wanted, flags=[f"--rank-threads={threads}"])


def test_row_sums_in_place_in_a_slice():
    x, whole, half = tensor([32768, 3]), tensor([65536]), tensor([32768])
    program = f"""func.func @main(%x: {x}, %w: {whole}) -> {x} {{
      %squares = arith.mulf %w, %w : {whole}
      %stored = strew.barrier %squares : {whole}
      %half = tensor.extract_slice %stored[32768] [32768] [1] : {whole} to {half}
      {generic("%sums", "ij->i", {"%x": x}, {"%half": half}, combined("addf", b="%o0"))}
      {generic("%y", "ij,i->ij", {"%x": x, "%sums": half}, {"%x": x}, combined("subf"))}
      return %y : {x}
    }}"""
    x, w = draw(32768, 3), draw(65536)
    check(program, [x, w], x - (x.sum(1) + w[32768:] ** 2)[:, None])


def test_row_sums_that_only_the_next_iteration_reads():
    x, row = tensor([8, 16]), tensor([8])
    adds = "%s = arith.select %first, %nothing, %b : f32\n" + combined("addf", b="%s")
    program = f"""func.func @main(%x: {x}) -> {x} {{
      {INDICES}
      %nothing = arith.constant 0.0 : f32
      %zero = arith.constant dense<0.0> : {row}
      %none = tensor.empty() : {row}
      %y:2 = scf.for %i = %c0 to %c3 step %c1 iter_args(%h = %x, %last = %none) -> ({x}, {row}) {{
        %first = arith.cmpi eq, %i, %c0 : index
        {generic("%next", "ij,i->ij", {"%h": x, "%last": row}, {"%h": x}, adds)}
        {generic("%sums", "ij->i", {"%next": x}, {"%zero": row}, combined("addf", b="%o0"))}
        scf.yield %next, %sums : {x}, {row}
      }}
      return %y#0 : {x}
    }}"""
    y = x = draw(8, 16)
    for _ in range(2):
        y = y + y.sum(1, keepdims=True)
    check(program, [x], y)


ROWS, SQUARE = tensor(["?", 64]), tensor([64, 64])
TAIL = f"""%m = arith.subi %n, %c100 : index
  %s = tensor.extract_slice %x[100, 0] [%m, 64] [1, 1] : {ROWS} to {ROWS}
  %p = strew.matmul %s, %w : ({ROWS}, {SQUARE}) -> {ROWS}
  %q = strew.einsum "ki,kj->ij" %p, %s : ({ROWS}, {ROWS}) -> {SQUARE}
  scf.yield %q : {SQUARE}"""
IF_LONG = {
    "branch": f"%r = scf.if %long -> {SQUARE} {{ {TAIL} }} else {{ scf.yield %w : {SQUARE} }}",
    "loop": f"""%trips = arith.select %long, %c1, %c0 : index
      %r = scf.for %i = %c0 to %trips step %c1 iter_args(%h = %w) -> {SQUARE} {{ {TAIL} }}""",
}


@pytest.mark.parametrize("rows", [4, 60, 90, 120])
@pytest.mark.parametrize("form", IF_LONG)
def test_a_negative_size_in_code_that_does_not_run(form, rows):
    program = f"""func.func @main(%x: {ROWS}, %w: {SQUARE}) -> {ROWS} {{
      {INDICES}
      %n = tensor.dim %x, %c0 : {ROWS}
      %a = strew.matmul %x, %w : ({ROWS}, {SQUARE}) -> {ROWS}
      %long = arith.cmpi sgt, %n, %c100 : index
      {IF_LONG[form]}
      %y = strew.matmul %a, %r : ({ROWS}, {SQUARE}) -> {ROWS}
      return %y : {ROWS}
    }}"""
    x, w = draw(rows, 64), draw(64, 64)
    check(program, [x, w], x @ w @ ((x[100:] @ w).T @ x[100:] if rows > 100 else w))


@pytest.mark.parametrize("size", [50, 3000])
def test_a_branch_that_sizes_rule_out_takes_no_room(size):
    x, square = tensor(["?", 2]), tensor(["?", "?"])
    program = f"""func.func @main(%x: {x}) -> {x} {{
      {INDICES}
      %n = tensor.dim %x, %c0 : {x}
      %short = arith.cmpi slt, %n, %c100 : index
      %y = scf.if %short -> {x} {{
        %s = strew.einsum "ik,jk->ij" %x, %x : ({x}, {x}) -> {square}
        %stored = strew.barrier %s : {square}
        %t = strew.matmul %stored, %x : ({square}, {x}) -> {x}
        scf.yield %t : {x}
      }} else {{
        scf.yield %x : {x}
      }}
      return %y : {x}
    }}"""
    x = draw(size, 2)
    done = check(program, [x], x @ x.T @ x if size < 100 else x)
    assert done.statistics["allocated_bytes"] < 100_000


def test_a_loop_that_never_runs_takes_no_room():
    x = tensor(["?"])
    program = f"""func.func @main(%x: {x}) -> {x} {{
      {INDICES}
      %n = tensor.dim %x, %c0 : {x}
      %y = scf.for %i = %c100 to %n step %c1 iter_args(%h = %x) -> {x} {{
        %rest = arith.subi %n, %c100 : index
        %m = arith.divui %rest, %c100 : index
        %s = tensor.extract_slice %h[0] [%m] [1] : {x} to {x}
        %e = math.exp %s : {x}
        %stored = strew.barrier %e : {x}
        %next = tensor.insert_slice %stored into %h[1] [%m] [1] : {x} into {x}
        scf.yield %next : {x}
      }}
      return %y : {x}
    }}"""
    check(program, [draw(4)], draw(4))


@pytest.mark.parametrize("other_size", ["%n", "%c100"])
def test_what_leaves_a_branch_with_a_size_from_data_is_freed(other_size):
    whole, part, total = tensor([1000]), tensor(["?"]), tensor([])
    program = f"""func.func @main(%x: {whole}, %size: tensor<i64>) -> {total} {{
      {INDICES}
      %given = tensor.extract %size[] : tensor<i64>
      %n = arith.index_cast %given : i64 to index
      %zero = arith.constant dense<0.0> : {total}
      %y = scf.for %i = %c0 to %c100 step %c1 iter_args(%sum = %zero) -> {total} {{
        %early = arith.cmpi slt, %i, %c3 : index
        %part = scf.if %early -> {part} {{
          %s = tensor.extract_slice %x[1] [{other_size}] [1] : {whole} to {part}
          scf.yield %s : {part}
        }} else {{
          %s = tensor.extract_slice %x[0] [%n] [1] : {whole} to {part}
          scf.yield %s : {part}
        }}
        {generic("%next", "i->", {"%part": part}, {"%sum": total}, combined("addf", b="%o0"))}
        scf.yield %next : {total}
      }}
      return %y : {total}
    }}"""
    x, early = draw(1000, element="i8").astype(np.float32), 900 if other_size == "%n" else 100
    done = check(program, [x, np.int64(900)], 3 * x[1 : 1 + early].sum() + 97 * x[:900].sum())
    assert done.statistics["allocated_bytes"] < 3 * x.nbytes


def test_what_a_condition_passes_on_with_a_size_from_data_is_freed():
    whole, part, total = tensor([1000]), tensor(["?"]), tensor([])
    program = f"""func.func @main(%x: {whole}, %size: tensor<i64>) -> {total} {{
      {INDICES}
      %given = tensor.extract %size[] : tensor<i64>
      %n = arith.index_cast %given : i64 to index
      %zero = arith.constant dense<0.0> : {total}
      %last:3 = scf.while (%i = %c0, %sum = %zero) : (index, {total}) -> (index, {total}, {part}) {{
        %s = tensor.extract_slice %x[%i] [%n] [1] : {whole} to {part}
        %goes = arith.cmpi slt, %i, %c100 : index
        scf.condition(%goes) %i, %sum, %s : index, {total}, {part}
      }} do {{
      ^bb0(%i: index, %sum: {total}, %s: {part}):
        {generic("%next", "i->", {"%s": part}, {"%sum": total}, combined("addf", b="%o0"))}
        %j = arith.addi %i, %c1 : index
        scf.yield %j, %next : index, {total}
      }}
      {generic("%y", "i->", {"%last#2": part}, {"%last#1": total}, combined("addf", b="%o0"))}
      return %y : {total}
    }}"""
    x = draw(1000, element="i8").astype(np.float32)
    done = check(program, [x, np.int64(900)], sum(x[i : i + 900].sum() for i in range(101)))
    assert done.statistics["allocated_bytes"] < 3 * x.nbytes


def test_the_body_of_a_pad_runs_only_on_the_border():
    program = """func.func @main(%x: tensor<8xf32>) -> tensor<13xf32> {
      %y = tensor.pad %x low[2] high[3] {
      ^bb0(%i: index):
        %two = arith.constant 2 : index
        %eight = arith.constant 8 : index
        %within = arith.subi %i, %two : index
        %outside = arith.cmpi uge, %within, %eight : index
        cf.assert %outside, "not on the border"
        %wrapped = arith.remui %within, %eight : index
        %element = tensor.extract %x[%wrapped] : tensor<8xf32>
        tensor.yield %element : f32
      } : tensor<8xf32> to tensor<13xf32>
      return %y : tensor<13xf32>
    }"""
    check(program, [draw(8)], np.pad(draw(8), (2, 3), "wrap"))


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, *sys.argv[1:]]))
