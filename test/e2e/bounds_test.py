"""What is out of range is a located error under every placement, and what is in range is not."""

import numpy as np
import pytest

from test.conversion.harness import RunError, call, check, draw, generic, run
from test.e2e.sharded import kinds, main, program

PLACEMENTS = ["replicate", "shard(0)", "shard(1)"]


def refuses(text, inputs, words):
    with pytest.raises(RunError, match=rf"(?s)exit status 1: .*program\.mlir:\d+:\d+: .*{words}"):
        run(text, inputs)


def slicing(placement, rows="10"):
    body = "%y = tensor.extract_slice %x[%at, 0] [%n, 6] [%step, 1] : !x to !y"
    arguments = [f"x: {rows}x6xf32 @ {placement}", "at: index", "n: index", "step: index"]
    return program("tp = 3", arguments, ["y: ?x6xf32"], body)


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_slices(placement):
    x = draw(10, 6)
    text = slicing(placement, "?" if placement == "shard(0)" else "10")
    for at, n, step in [(9, 4, -3), (10, 0, 1)]:
        check(text, [x, at, n, step], x[at::step][:n])
    for numbers in [(7, 4, 1), (-1, 2, 1), (8, 4, -3), (0, 5, 2**62), (2, -1, 1), (0, 2**60, 1)]:
        refuses(text, [x, *numbers], "'tensor.extract_slice' is out of range for dimension 0")


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_updates_at_a_position_from_a_tensor(placement):
    body = """
    %word = tensor.extract %p[] : !p
    %at = arith.index_cast %word : i64 to index
    %y = tensor.insert_slice %u into %x[%at, 0] [%n, 6] [1, 1] : !u into !x"""
    arguments = [f"x: 10x6xf32 @ {placement}", "u: ?x6xf32", "p: i64", "n: index"]
    text = program("tp = 2", arguments, ["y: 10x6xf32"], body)
    x, u = draw(10, 6), draw(3, 6)
    check(text, [x, u, 7, 3], np.concatenate([x[:7], u]))
    refuses(text, [x, u, 8, 3], "'tensor.insert_slice' is out of range")
    refuses(text, [x, u, -(10**9), 3], "'tensor.insert_slice' is out of range")
    refuses(text, [x, u, 0, 4], "must agree")


def test_a_slice_in_a_branch_is_checked_only_if_it_runs():
    body = """
    %taken = tensor.extract %flag[] : !flag
    %y = scf.if %taken -> !y {
      %row = tensor.extract_slice %x[%at, 0] [1, 6] [1, 1] : !x to !y
      %negated = arith.negf %row : !y
      scf.yield %negated : !y
    } else {
      scf.yield %other : !y
    }"""
    arguments = ["x: 10x6xf32", "other: 6xf32", "flag: i1", "at: index"]
    text = program("tp = 2", arguments, ["y: 6xf32"], body)
    x, other = draw(10, 6), draw(6)
    check(text, [x, other, False, 10**9], other)
    refuses(text, [x, other, True, 10**9], "out of range")


def test_a_loop_that_runs_past_the_end():
    body = """
    %c0 = arith.constant 0 : index
    %y = scf.for %i = %c0 to %n step %step iter_args(%sum = %first) -> !y {
      %row = tensor.extract_slice %x[%i, 0] [1, 6] [1, 1] : !x to !y
      %next = arith.addf %sum, %row : !y
      scf.yield %next : !y
    }"""
    arguments = ["x: 10x6xf32 @ shard(0)", "first: 6xf32", "n: index", "step: index"]
    text = program("tp = 2", arguments, ["y: 6xf32"], body)
    x, first = draw(10, 6), draw(6)
    check(text, [x, first, 10, 1], first + x.sum(0))
    refuses(text, [x, first, 11, 1], "out of range")
    refuses(text, [x, first, 5, -1], "step of scf.for must be positive")


def test_one_rank_of_a_region_fails_and_the_others_do_not_wait():
    body = """
    %y = strew.local %x, %p from [#strew.sharding<@mesh, [shard(0)]>,
                                  #strew.sharding<@mesh, [shard(0)]>]
        to [#strew.sharding<@mesh, [shard(0)]>] : (!x, !p) -> !y {
    ^bb0(%piece: tensor<4xf32>, %own: tensor<1xi64>):
      %c0 = arith.constant 0 : index
      %word = tensor.extract %own[%c0] : tensor<1xi64>
      %at = arith.index_cast %word : i64 to index
      %two = tensor.extract_slice %piece[%at] [2] [1] : tensor<4xf32> to tensor<2xf32>
      strew.yield %two : tensor<2xf32>
    }"""
    text = program("tp = 2", ["x: 8xf32", "p: 2xi64"], ["y: 4xf32 @ replicate"], body)
    x = draw(8)
    check(text, [x, [2, 1]], x[[2, 3, 5, 6]])
    refuses(text, [x, [0, 3]], "out of range")


READ = "%e = tensor.extract %table[%row, %j] : !table"
IS_WANTED = "%none = arith.constant -100 : i64\n%wanted = arith.cmpi ne, %id, %none : i64"
LOOKUPS = {
    "plain": READ + "\ntensor.yield %e : f32",
    "branch": f"""{IS_WANTED}
        %r = scf.if %wanted -> f32 {{
          {READ}
          scf.yield %e : f32
        }} else {{
          scf.yield %zero : f32
        }}
        tensor.yield %r : f32""",
    "select": f"""{READ}
        {IS_WANTED}
        %r = arith.select %wanted, %e, %zero : f32
        tensor.yield %r : f32""",
}


def lookup(kind, of_table, of_ids="replicate", rows="11"):
    body = f"""
    %zero = arith.constant 0.0 : f32
    %y = tensor.generate {{
    ^bb0(%i: index, %j: index):
      %id = tensor.extract %ids[%i] : !ids
      %row = arith.index_cast %id : i64 to index
      {LOOKUPS[kind]}
    }} : !y"""
    arguments = [f"table: {rows}x5xf32 @ {of_table}", f"ids: 4xi64 @ {of_ids}"]
    return program("tp = 3", arguments, ["y: 4x5xf32"], body)


@pytest.mark.parametrize(
    ("kind", "of_table", "of_ids", "rows"),
    [
        ("plain", "replicate", "shard(0)", "11"),
        ("plain", "shard(0)", "replicate", "?"),
        ("plain", "shard(1)", "replicate", "11"),
        ("branch", "shard(1)", "shard(0)", "11"),
        ("select", "shard(0)", "replicate", "11"),
    ],
)
def test_lookups(kind, of_table, of_ids, rows):
    table = draw(11, 5)
    text = lookup(kind, of_table, of_ids, rows)
    ids = np.array([10, 0, 3 if kind == "plain" else -100, 7])
    check(text, [table, ids], table[ids.clip(0)] * (ids >= 0)[:, None])
    for bad in (11, -1):
        refuses(text, [table, [1, 2, 3, bad]], "'tensor.extract' is out of range for dimension 0")


@pytest.mark.parametrize("text", [lookup("select", "shard(0)", rows="?"), slicing("shard(0)")])
def test_a_saved_plan_is_not_checked_twice(tmp_path, text):
    source, plan = tmp_path / "source.mlir", tmp_path / "plan.mlir"
    source.write_text(text)
    assert call("strew-compile", source, "--emit=plan", "-o", plan).returncode == 0
    first, second = (call("strew-compile", each, "--emit=spmd").stdout for each in (source, plan))
    assert first.count("out of range") == second.count("out of range") > 0


def test_a_lookup_sends_no_more_for_its_check():
    assert kinds(run(lookup("plain", "shard(0)"), [draw(11, 5), [0, 1, 2, 3]])) == [
        "reduce_scatter"
    ]


def test_a_table_that_is_empty_or_too_narrow():
    refuses(lookup("plain", "shard(0)", rows="?"), [draw(0, 5), [0, 0, 0, 0]], "dimension 0")
    text = lookup("plain", "shard(0)").replace("11x5xf32", "11x?xf32")
    table = draw(11, 7)
    check(text, [table, [4, 3, 2, 1]], table[[4, 3, 2, 1], :5])
    refuses(text, [draw(11, 4), [4, 3, 2, 1]], "dimension 1")


@pytest.mark.parametrize("size", [4, 400])
def test_single_elements(size):
    body = """
    %e = tensor.extract %x[%from] : !x
    %y = tensor.insert %e into %x[%to] : !x"""
    arguments = [f"x: {size}xf32 @ shard(0)", "from: index", "to: index"]
    text = program("tp = 2", arguments, [f"y: {size}xf32"], body)
    x = draw(size)
    check(text, [x, size - 1, 0], np.concatenate([x[-1:], x[1:]]))
    refuses(text, [x, size, 0], "out of range")
    refuses(text, [x, 0, -1], "out of range")


def test_a_loop_that_counts_past_a_tensor():
    body = """
    %one = arith.constant 1 : index
    %zero = arith.constant 0.0 : f32
    %sum = scf.for %i = %from to %to step %one iter_args(%before = %zero) -> f32 {
      %element = tensor.extract %x[%i] : !x
      %after = arith.addf %before, %element : f32
      scf.yield %after : f32
    }
    %y = tensor.from_elements %sum : !y"""
    text = program("tp = 2", ["x: 9xf32 @ shard(0)", "from: index", "to: index"], ["y: f32"], body)
    x = draw(9)
    check(text, [x, 2, 9], x[2:].sum())
    check(text, [x, 20, 20], np.float32(0))
    refuses(text, [x, 2, 10], "'tensor.extract' is out of range")
    refuses(text, [x, -1, 3], "'tensor.extract' is out of range")


def test_tiles_that_do_not_fill_their_source():
    body = "%y = linalg.pack %x inner_dims_pos = [0] inner_tiles = [4] into %room : !x -> !y"
    text = program("tp = 2", ["x: ?xf32", "room: ?x4xf32"], ["y: ?x4xf32"], body)
    check(text, [draw(8), draw(2, 4)], draw(8).reshape(2, 4))
    refuses(text, [draw(8), draw(5, 4)], "linalg.pack must agree")
    refuses(text, [draw(7), draw(2, 4)], "linalg.pack must agree")


def test_a_discarded_element_that_is_used_twice():
    lookup = """%id = arith.index_cast %a : i64 to index
      %element = tensor.extract %table[%id] : tensor<5xf32>
      %square = arith.mulf %element, %element : f32
      %zero = arith.constant 0 : i64
      %counts = arith.cmpi sge, %a, %zero : i64
      %kept = arith.select %counts, %square, %o0 : f32
      linalg.yield %kept : f32"""
    body = generic("%y", "i->i", {"%ids": "tensor<2xi64>"}, {"%rest": "tensor<2xf32>"}, lookup)
    text = program(
        "tp = 2", ["table: 5xf32 @ shard(0)", "ids: 2xi64", "rest: 2xf32"], ["y: 2xf32"], body
    )
    table, rest = draw(5), draw(2)
    check(text, [table, [-100, 4], rest], [rest[0], table[4] ** 2])
    refuses(text, [table, [0, 5], rest], "'tensor.extract' is out of range")


def test_gathers_and_scatters():
    body = """
    %taken = tensor.gather %x[%from] gather_dims([0, 1]) : (!x, !from) -> !taken
    %y = tensor.scatter %taken into %x[%to] scatter_dims([0, 1]) unique : (!taken, !x, !to) -> !x"""
    arguments = ["x: 4x7xf32 @ shard(0)", "from: 2x2xi32", "to: 2x2xi32"]
    text = program("tp = 2", arguments, ["y: 4x7xf32"], body, taken="2xf32")
    x = draw(4, 7)
    good, bad = np.array([[3, 6], [0, 1]], np.int32), np.array([[0, 0], [4, 0]], np.int32)
    swapped = x.copy()
    swapped[3, 6], swapped[0, 1] = x[0, 1], x[3, 6]
    check(text, [x, good, good[::-1]], swapped)
    refuses(text, [x, bad, good], "'tensor.gather' is out of range")
    refuses(text, [x, good, bad], "'tensor.scatter' is out of range")


@pytest.mark.parametrize(
    ("index", "read", "placement"),
    [
        ("(2 * i + k)", lambda i, k: 2 * i + k, "shard(0)"),
        ("(i - k + 2)", lambda i, k: i - k + 2, "replicate"),
        ("(i floordiv 2 + k)", lambda i, k: i // 2 + k, "shard(0)"),
        ("((i + k) mod 5)", lambda i, k: (i + k) % 5, "shard(0)"),
    ],
)
def test_maps_that_read_past_an_input(index, read, placement):
    t, taps = "tensor<?xf32>", "tensor<3xf32>"
    summing = "%p = arith.mulf %a, %b : f32\n%s = arith.addf %o0, %p : f32\nlinalg.yield %s : f32"
    body = generic("%y", f"{index},k->i", {"%x": t, "%k": taps}, {"%o": t}, summing)
    arguments = [f"x: ?xf32 @ {placement}", "k: 3xf32", "o: ?xf32"]
    text = program("tp = 2", arguments, ["y: ?xf32"], body)
    at = read(*np.indices((9, 3)))
    x, k, o = draw(at.max() + 1), draw(3), draw(9)
    check(text, [x, k, o], o + x[at] @ k)
    check(text, [x[:0], k, o[:0]], o[:0])
    refuses(text, [x[:-1], k, o], "out of range for dimension 0 of operand 0")


@pytest.mark.parametrize(
    "making",
    [
        "%t = tensor.splat %one[%m, %n] : !t",
        "%t = strew.view %x sizes(%m, %n) : (!x) -> !t",
    ],
)
def test_sizes_that_are_negative_or_overflow(making):
    body = f"""
    %one = arith.constant 1.0 : f32
    {making}
    %start = arith.constant dense<0.0> : !y
    %y = linalg.reduce {{ arith.addf }} ins(%t : !t) outs(%start : !y) dimensions = [0, 1]"""
    text = program("tp = 2", ["x: ?xf32", "m: index", "n: index"], ["y: f32"], body, t="?x?xf32")
    check(text, [np.ones(6, np.float32), 2, 3], 6)
    refuses(text, [draw(6), -2, -3], "negative or too large")
    refuses(text, [draw(0), 2**32, 2**32], "negative or too large")


def test_sizes_within_an_op_that_has_no_rule():
    body = """
    %y = scf.execute_region -> !y {
      %free = arith.addf %a, %b : !a
      %sum = tensor.cast %free : !a to !y
      scf.yield %sum : !y
    }"""
    text = program("tp = 2", ["a: ?xf32", "b: ?xf32"], ["y: 5xf32"], body)
    check(text, [draw(5), draw(5)], 2 * draw(5))
    for sizes in [(5, 4), (4, 4)]:
        with pytest.raises(RunError, match="must agree"):
            run(text, [draw(size) for size in sizes])


if __name__ == "__main__":
    main(__file__)
