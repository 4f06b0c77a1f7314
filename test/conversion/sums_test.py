"""Sums keep their small terms. The right values are NumPy's, in float64."""

import sys

import numpy as np
import pytest
from harness import ELEMENTS, check, generic, run, tensor

# One rounding of the result, and one of each rank's piece.
TOLERANCES = {"bf16": 2**-7, "f16": 2**-10, "f32": 4e-7}


def terms(*shape, element="f32"):
    """Nearly equal, so that rounding errors add up and do not cancel."""
    values = np.random.default_rng(shape).choice([0.1, 0.11], shape)
    return values.astype(ELEMENTS[element])


def function(arguments, results, body, placement="replicate"):
    """The placement is the first argument's."""
    first, *others = (f"{name}: {each}" for name, each in arguments.items())
    first += f" {{strew.sharding = #strew.sharding<@mesh, [{placement}]>}}"
    names = ", ".join(f"%y#{number}" for number in range(len(results)))
    types = ", ".join(results)
    return f"""strew.mesh @mesh [dp = 2]
    func.func @main({", ".join([first, *others])}) -> ({types}) {{
      {body}
      return {names} : {types}
    }}"""


# Each gives %r from the term %a and the accumulator %o0, and the change that NumPy expects.
BODIES = {
    "subtraction": ("%r = arith.subf %o0, %a : T", lambda x: -x),
    "twice": ("%s = arith.addf %a, %o0 : T\n%r = arith.addf %s, %a : T", lambda x: 2 * x),
    "select": (
        """%big = arith.cmpf ogt, %a, %limit : T
        %s = arith.addf %o0, %a : T
        %r = arith.select %big, %s, %o0 : T""",
        lambda x: x * (x > 0.105),
    ),
    "branch": (
        """%big = arith.cmpf ogt, %a, %limit : T
        %r = scf.if %big -> T {
          %s = arith.addf %o0, %a : T
          scf.yield %s : T
        } else {
          scf.yield %o0 : T
        }""",
        lambda x: x * (x > 0.105),
    ),
    "loop": (
        """%r = scf.for %i = %c0 to %c2 step %c1 iter_args(%so_far = %o0) -> T {
          %s = arith.addf %so_far, %a : T
          scf.yield %s : T
        }""",
        lambda x: 2 * x,
    ),
    "casts": (
        """%wide = arith.extf %o0 : T to f64
        %term = arith.extf %a : T to f64
        %s = arith.addf %wide, %term : f64
        %r = arith.truncf %s : f64 to T""",
        lambda x: x,
    ),
}


@pytest.mark.parametrize(
    ("element", "count", "maps", "placement"),
    [
        ("bf16", 4096, "ij->i,i", "shard(1)"),
        ("bf16", 4096, "ji->i,i", "replicate"),
        ("f16", 4096, "ij->i,i", "replicate"),
        ("f16", 4096, "ji->i,i", "shard(0)"),
        ("f32", 20000, "ij->i,i", "replicate"),
    ],
)
def test_any_body(element, count, maps, placement):
    """Each body has a plain sum beside it, as a second result."""
    shape = [9, count] if maps.startswith("ij") else [count, 9]
    x, y = tensor(shape, element), tensor([9], element)
    lines = [f"%c{n} = arith.constant {n} : index" for n in range(3)]
    lines += [f"%limit = arith.constant 0.105 : {element}", f"%z = arith.constant dense<1.0> : {y}"]
    for name, (body, _) in BODIES.items():
        body += "\n%plain = arith.addf %o1, %a : T\nlinalg.yield %r, %plain : T, T"
        outs = {"%z": y, "%z ": y}
        lines.append(generic(f"%{name}:2", maps, {"%x": x}, outs, body.replace("T", element)))
    results = [f"%{name}#0" for name in BODIES] + ["%select#1"]
    lines.append(f"%y:7 = strew.barrier {', '.join(results)} : {', '.join([y] * 7)}")
    values = terms(*shape, element=element)
    changes = [change for _, change in BODIES.values()] + [lambda x: x]
    wanted = [1 + change(values.astype(float)).sum(maps.index("j")) for change in changes]
    program = function({"%x": x}, [y] * 7, "\n".join(lines), placement)
    check(program, [values], *wanted, tolerance=TOLERANCES[element])


@pytest.mark.parametrize(
    ("shape", "dims", "is_dynamic", "placement"),
    [
        ([1 << 21], [0], False, "replicate"),
        ([(1 << 21) + 1], [0], True, "shard(0)"),
        ([3, 100001], [1], False, "replicate"),
        ([100001, 16], [0], True, "replicate"),
        ([700, 3, 700], [0, 2], False, "shard(1)"),
        ([5, 4100], [0], True, "replicate"),
    ],
)
def test_long_sums(shape, dims, is_dynamic, placement):
    x = tensor(["?" if is_dynamic and dim in dims else n for dim, n in enumerate(shape)])
    kept = [n for dim, n in enumerate(shape) if dim not in dims]
    y = tensor(kept)
    body = f"%y = linalg.reduce {{ arith.addf }} ins(%x : {x}) outs(%o : {y}) dimensions = {dims}"
    values, start = terms(*shape), terms(*kept)
    wanted = start + values.astype(float).sum(tuple(dims))
    program = function({"%x": x, "%o": y}, [y], body, placement)
    check(program, [values, start], wanted, tolerance=TOLERANCES["f32"])


@pytest.mark.parametrize(
    ("spec", "sizes", "element", "is_dynamic"),
    [
        ("k,k->", {"k": 1 << 21}, "f32", False),
        ("mk,k->m", {"m": 3, "k": 300001}, "f32", False),
        ("k,kn->n", {"n": 16, "k": 1 << 17}, "f32", True),
        ("km,kn->nm", {"m": 3, "n": 2, "k": 300001}, "f32", True),
        ("km,kn->nm", {"m": 3, "n": 2, "k": 100}, "f32", True),
        ("bmk,bnk->bmn", {"b": 2, "m": 2, "n": 3, "k": 50000}, "bf16", False),
    ],
)
def test_deep_products(spec, sizes, element, is_dynamic):
    operands = spec.replace("->", ",").split(",")
    a, b, y = (
        tensor(["?" if is_dynamic and n == "k" else sizes[n] for n in each], element)
        for each in operands
    )
    values = [terms(*(sizes[n] for n in each), element=element) for each in operands[:2]]
    body = f'%y = strew.einsum "{spec}" %a, %b : ({a}, {b}) -> {y}'
    wanted = np.einsum(spec, *(each.astype(float) for each in values))
    # BLAS may add the 1,024 terms of a piece one by one.
    tolerance = max(TOLERANCES[element], 1e-5)
    check(function({"%a": a, "%b": b}, [y], body), values, wanted, tolerance=tolerance)


@pytest.mark.parametrize(
    ("element", "count", "placement"),
    [("bf16", 4096, "shard(0)"), ("f16", 8000, "replicate"), ("f32", 20000, "replicate")],
)
def test_scatters(element, count, placement):
    x, ids, y = tensor([count, 2], element), tensor([count], "i32"), tensor([32, 2], element)
    body = f"""%row = linalg.index 0 : index
      %id = arith.index_cast %b : i32 to index
      %hit = arith.cmpi eq, %id, %row : index
      %sum = arith.addf %o0, %a : {element}
      %new = arith.select %hit, %sum, %o0 : {element}
      linalg.yield %new : {element}"""
    scatter = generic("%y", "kj,k->ij", {"%x": x, "%ids": ids}, {"%table": y}, body)
    updates, table = terms(count, 2, element=element), terms(32, 2, element=element)
    rows = np.random.default_rng(0).choice([3, 31], count).astype(np.int32)
    wanted = table.astype(float)
    np.add.at(wanted, rows, updates.astype(float))
    program = function({"%x": x, "%ids": ids, "%table": y}, [y], scatter, placement)
    check(program, [updates, rows, table], wanted, tolerance=TOLERANCES[element])


@pytest.mark.parametrize(("count", "rows"), [(32_768, 50_257), (100_000, 1_000_000)])
def test_many_updates_to_one_row_of_a_large_table(count, rows):
    x, ids, y = tensor([count]), tensor([count], "i32"), tensor([rows])
    body = """%row = linalg.index 0 : index
      %id = arith.index_cast %b : i32 to index
      %hit = arith.cmpi eq, %id, %row : index
      %sum = arith.addf %o0, %a : f32
      %new = arith.select %hit, %sum, %o0 : f32
      linalg.yield %new : f32"""
    scatter = generic("%y", "k,k->i", {"%x": x, "%ids": ids}, {"%table": y}, body)
    inputs = [
        np.full(count, 0.1, np.float32),
        np.zeros(count, np.int32),
        np.zeros(rows, np.float32),
    ]
    wanted = np.zeros(rows)
    wanted[0] = 0.1 * count
    program = function({"%x": x, "%ids": ids, "%table": y}, [y], scatter, "replicate")
    check(program, inputs, wanted, tolerance=TOLERANCES["f32"])


@pytest.mark.parametrize(
    ("maps", "shapes", "expect"),
    [
        ("(i + j),j->i", [1039, 1000, 40], np.correlate),
        ("i,j->(i + j)", [1000, 700, 1699], np.convolve),
    ],
)
def test_convolutions(maps, shapes, expect):
    x, w, y = (tensor([size], "bf16") for size in shapes)
    body = "%p = arith.mulf %a, %b : bf16\n%r = arith.addf %o0, %p : bf16\nlinalg.yield %r : bf16"
    lines = f"%z = arith.constant dense<0.0> : {y}\n"
    lines += generic("%y", maps, {"%x": x, "%w": w}, {"%z": y}, body)
    values = [terms(size, element="bf16") for size in shapes[:2]]
    wanted = expect(*(each.astype(float) for each in values))
    check(function({"%x": x, "%w": w}, [y], lines), values, wanted, tolerance=TOLERANCES["bf16"])


def test_a_product_may_leave_the_range_of_f16_on_its_way():
    x, y = tensor([8], "f16"), tensor([], "f16")
    body = f"""%one = arith.constant dense<1.0> : {y}
      %y = linalg.reduce {{ arith.mulf }} ins(%x : {x}) outs(%one : {y}) dimensions = [0]"""
    values = np.repeat([2.0**10, 2.0**-10], 4).astype(np.float16)
    assert run(function({"%x": x}, [y], body), [values]).results[0] == 1


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, *sys.argv[1:]]))
