"""Pointwise ops, reductions and the ops of the tensor dialect against NumPy."""

import math
import operator
import sys

import numpy as np
import pytest
from harness import ELEMENTS, RunError, call, check, count, draw, generic, run, tensor

SPECIAL = [
    0.0,
    -0.0,
    np.inf,
    -np.inf,
    np.nan,
    1e-42,
    -1e-42,
    88.7,
    88.8,
    -87.4,
    -103.9,
    -104.1,
    1e30,
    -1e30,
    1,
    -1,
]
FUNCTIONS = {
    "exp": np.exp, "exp2": np.exp2, "expm1": np.expm1, "log": np.log, "log2": np.log2, "log10": np.log10,
    "log1p": np.log1p, "sqrt": np.sqrt, "rsqrt": lambda x: 1 / np.sqrt(x), "cbrt": np.cbrt, "sin": np.sin,
    "cos": np.cos, "tan": np.tan, "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan, "sinh": np.sinh,
    "cosh": np.cosh, "tanh": np.tanh, "asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh,
    "erf": np.vectorize(math.erf), "erfc": np.vectorize(math.erfc), "absf": np.abs, "ceil": np.ceil,
    "floor": np.floor, "roundeven": np.rint, "trunc": np.trunc,
}  # fmt: skip


def pointwise(shape, ins, outs, body):
    """A program of one op whose body defines %r0, %r1, ..."""
    x = {f"%x{number}": tensor(shape, element) for number, element in enumerate(ins)}
    y = {f"%e{number}": tensor(shape, element) for number, element in enumerate(outs)}
    dims = "ijk"[: len(shape)]
    maps = ",".join([dims] * len(x)) + "->" + ",".join([dims] * len(y))
    body += (
        f"\nlinalg.yield {', '.join(f'%r{number}' for number in range(len(y)))} : {', '.join(outs)}"
    )
    return f"""func.func @main({", ".join(f"{name}: {each}" for name, each in x.items())}) -> ({", ".join(y.values())}) {{
      {" ".join(f"{name} = tensor.empty() : {each}" for name, each in y.items())}
      {generic(f"%y:{len(y)}", maps, x, y, body)}
      return {", ".join(f"%y#{number}" for number in range(len(y)))} : {", ".join(y.values())}
    }}"""


@pytest.mark.parametrize(("element", "ulps"), [("f32", 6), ("f64", 4), ("f16", 1), ("bf16", 1)])
def test_math_is_accurate_and_keeps_special_values(element, ulps):
    dtype = ELEMENTS[element]
    with np.errstate(all="ignore"):
        x = np.concatenate([SPECIAL, *(draw(500) * scale for scale in (1e-5, 0.5, 3, 40))]).astype(
            dtype
        )
        body = "\n".join(
            f"%r{number} = math.{name} %a : {element}" for number, name in enumerate(FUNCTIONS)
        )
        results = run(
            pointwise(x.shape, [element], [element] * len(FUNCTIONS), body), [x], len(FUNCTIONS)
        ).results
        for (name, function), got in zip(FUNCTIONS.items(), results, strict=True):
            wanted = function(x.astype(np.float64)).astype(dtype)
            error = np.abs(got.astype(float) - wanted.astype(float)) / np.abs(
                np.spacing(wanted).astype(float)
            )
            same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
            assert np.all(same | (error <= ulps)), f"{name} of {x[~same & ~(error <= ulps)]}"


@pytest.mark.parametrize(("element", "tolerance"), [("f32", 1e-6), ("f64", 1e-14), ("bf16", 4e-3)])
def test_constant_powers(element, tolerance):
    exponents = [0, 1, 2, 3, 13, -1, -6]
    body = "".join(
        f"%n{at} = arith.constant {n} : i64\n%r{at} = math.fpowi %a, %n{at} : {element}, i64\n"
        for at, n in enumerate(exponents)
    )
    x = np.array([*np.linspace(-1.5, -0.75, 30), 1.25, 0, np.inf, np.nan]).astype(ELEMENTS[element])
    with np.errstate(divide="ignore"):
        wanted = [x.astype(float) ** n for n in exponents]
    program = pointwise(x.shape, [element], [element] * len(exponents), body)
    check(program, [x], *wanted, tolerance=tolerance)


def test_narrowing_rounds_once():
    x = np.array(
        [1 + 2**-8 + 2**-40, 1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11 + 2**-40, 1e300, -1e-300, np.nan]
    )
    body = "%r0 = arith.truncf %a : f64 to bf16\n%r1 = arith.truncf %a : f64 to f16"
    check(
        pointwise(x.shape, ["f64"], ["bf16", "f16"], body),
        [x],
        [1 + 2**-7, 1, 1 + 2**-6, 1, np.inf, 0, np.nan],
        [1 + 2**-8, 1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-10, np.inf, 0, np.nan],
        tolerance=0,
    )


@pytest.mark.parametrize("element", ["i8", "i32", "i64"])
def test_integers(element):
    x, y = draw(67, element=element), draw(67, element=element, seed=1)
    y[y == 0] = 3
    ops = ["arith.floordivsi", "arith.ceildivsi", "arith.remsi", "arith.maxsi", "arith.xori"]
    body = "\n".join(f"%r{number} = {op} %a, %b : {element}" for number, op in enumerate(ops))
    body += f"""
      %n = math.absi %b : {element}
      %r5 = math.ipowi %a, %n : {element}
      %r6 = arith.cmpi slt, %a, %b : {element}
      %r7 = arith.sitofp %a : {element} to bf16
      %f = arith.sitofp %b : {element} to f32
      %r8 = math.fpowi %f, %a : f32, {element}"""
    wanted = [
        x // y,
        -(-x // y),
        np.fmod(x, y),
        np.maximum(x, y),
        x ^ y,
        x ** np.abs(y),
        x < y,
        x,
        y.astype(float) ** x,
    ]
    check(
        pointwise([67], [element] * 2, [element] * 6 + ["i1", "bf16", "f32"], body),
        [x, y],
        *wanted,
        tolerance=1e-7,
    )


def test_division_does_not_trap():
    x, y = np.array([5, -(2**31), 7], np.int32), np.array([0, -1, 2], np.int32)
    check(
        pointwise([3], ["i32"] * 2, ["i32"], "%r0 = arith.divsi %a, %b : i32"),
        [x, y],
        [5, -(2**31), 3],
        tolerance=0,
    )


def test_complex():
    c = "complex<f32>"
    x, y = draw(3, 11, element=c), draw(3, 11, element=c, seed=1)
    body = f"%r0 = complex.div %a, %b : {c}\n%r1 = complex.exp %a : {c}\n%r2 = complex.abs %b : {c}"
    check(pointwise([3, 11], [c, c], [c, c, "f32"], body), [x, y], x / y, np.exp(x), np.abs(y))


def test_complex_views():
    program = """func.func @main(%x: tensor<3x4xcomplex<f32>>) -> (tensor<4x2x3xf32>, tensor<2x4xcomplex<f32>>) {
      %r = strew.view_as_real %x : (tensor<3x4xcomplex<f32>>) -> tensor<3x4x2xf32>
      %e = tensor.empty() : tensor<4x2x3xf32>
      %t = linalg.transpose ins(%r : tensor<3x4x2xf32>) outs(%e : tensor<4x2x3xf32>) permutation = [1, 2, 0]
      %s = tensor.extract_slice %r[1, 0, 0] [2, 4, 2] [1, 1, 1] : tensor<3x4x2xf32> to tensor<2x4x2xf32>
      %c = strew.view_as_complex %s : (tensor<2x4x2xf32>) -> tensor<2x4xcomplex<f32>>
      return %t, %c : tensor<4x2x3xf32>, tensor<2x4xcomplex<f32>>
    }"""
    x = draw(3, 4, element="complex<f32>")
    check(program, [x], np.stack([x.real, x.imag]).transpose(2, 0, 1), x[1:], tolerance=0)


@pytest.mark.parametrize("dimensions", [[0], [1], [2], [0, 2], [0, 1, 2]])
@pytest.mark.parametrize("shape", [(5, 37, 70), (3, 0, 4), (1, 300, 257)])
def test_reductions(shape, dimensions):
    x, y = tensor(shape), tensor([size for dim, size in enumerate(shape) if dim not in dimensions])
    program = f"""func.func @main(%x: {x}, %start: {y}) -> ({y}, {y}) {{
      %ten = arith.constant dense<1.0> : {y}
      %sum = linalg.reduce {{ arith.addf }} ins(%x : {x}) outs(%start : {y}) dimensions = {dimensions}
      %top = linalg.reduce {{ arith.maximumf }} ins(%x : {x}) outs(%ten : {y}) dimensions = {dimensions}
      return %sum, %top : {y}, {y}
    }}"""
    values = draw(*shape)
    if len(dimensions) < 3:
        values.flat[values.size // 2 : values.size // 2 + 1] = np.nan
    total = values.sum(tuple(dimensions), dtype=float)
    start = draw(*total.shape)
    check(
        program,
        [values, start],
        total + start,
        values.max(tuple(dimensions), initial=1),
        tolerance=1e-4,
    )


@pytest.mark.parametrize("element", ["bf16", "f16"])
@pytest.mark.parametrize(
    ("op", "ufunc"),
    [
        ("maximumf", np.maximum),
        ("minimumf", np.minimum),
        ("maxnumf", np.fmax),
        ("minnumf", np.fmin),
    ],
)
def test_extrema_of_narrow_floats(element, op, ufunc):
    x, y = tensor([5, 99], element), tensor([5], element)
    program = f"""func.func @main(%x: {x}, %start: {y}) -> {y} {{
      %r = linalg.reduce {{ arith.{op} }} ins(%x : {x}) outs(%start : {y}) dimensions = [1]
      return %r : {y}
    }}"""
    values, start = draw(5, 99, element=element), draw(5, element=element)
    values[0, 40], values[1, 98], start[2], start[3] = np.nan, -np.inf, 9, -9
    wanted = ufunc(ufunc.reduce(values.astype(float), 1), start.astype(float))
    check(program, [values, start], wanted, tolerance=0)


def test_bf16_needs_no_helper_from_the_c_compiler(tmp_path):
    body = "%r0 = arith.mulf %a, %a : bf16\n%low = arith.cmpf olt, %a, %r0 : bf16\n%r1 = arith.select %low, %a, %r0 : bf16"
    (tmp_path / "a.mlir").write_text(pointwise([99], ["bf16"], ["bf16", "bf16"], body))
    done = call("strew-compile", tmp_path / "a.mlir", "-o", tmp_path / "a.so")
    assert done.returncode == 0, done.stderr
    assert b"__truncsfbf2" not in (tmp_path / "a.so").read_bytes()


@pytest.mark.parametrize("maps", ["ij->i,i", "ji->i,i"])
def test_argmax_takes_the_first_of_equals(maps):
    body = """%j = linalg.index 1 : index
      %position = arith.index_cast %j : index to i64
      %better = arith.cmpf ogt, %a, %o0 : f32
      %top = arith.select %better, %a, %o0 : f32
      %at = arith.select %better, %position, %o1 : i64
      linalg.yield %top, %at : f32, i64"""
    outs = {"%low": "tensor<40xf32>", "%zero": "tensor<40xi64>"}
    program = f"""func.func @main(%x: tensor<40x40xf32>) -> tensor<40xi64> {{
      %low = arith.constant dense<0xFF800000> : tensor<40xf32>
      %zero = arith.constant dense<0> : tensor<40xi64>
      {generic("%y:2", maps, {"%x": "tensor<40x40xf32>"}, outs, body)}
      return %y#1 : tensor<40xi64>
    }}"""
    x = draw(40, 40, element="i32").astype(np.float32)
    check(program, [x], x.argmax(maps.index("j")), tolerance=0)


def test_unusual_maps():
    x, v, add = (
        "tensor<4x6xf32>",
        "tensor<12xf32>",
        "%r = arith.addf %a, %o0 : f32\nlinalg.yield %r : f32",
    )
    program = f"""func.func @main(%x: {x}, %v: {v}) -> ({x}, {x}, {v}, {x}) {{
      {generic("%mirrored", "i(5 - j)->ij", {"%x": x}, {"%x ": x}, add)}
      {generic("%divided", "(i floordiv 2 + j)->ij", {"%v": v}, {"%x": x}, add)}
      {generic("%scattered", "ij->(i + j)", {"%x": x}, {"%v": v}, add)}
      {generic("%column", "ij->i0", {"%x": x}, {"%x ": x}, add)}
      return %mirrored, %divided, %scattered, %column : {x}, {x}, {v}, {x}
    }}"""
    a, b = draw(4, 6), draw(12)
    i, j = np.indices(a.shape)
    scattered, column = b.copy(), a.copy()
    np.add.at(scattered, i + j, a)
    column[:, 0] += a.sum(1)
    check(program, [a, b], a[:, ::-1] + a, b[i // 2 + j] + a, scattered, column)


LOOKUP = f"""func.func @main(%table: tensor<5x8xf32>, %ids: tensor<6xi64>) -> tensor<6x8xf32> {{
  %e = tensor.empty() : tensor<6x8xf32>
  {
    generic(
        "%y",
        "i->ij",
        {"%ids": "tensor<6xi64>"},
        {"%e": "tensor<6x8xf32>"},
        '''
    %zero = arith.constant 0 : index
    %rows = tensor.dim %table, %zero : tensor<5x8xf32>
    %id = arith.index_cast %a : i64 to index
    %known = arith.cmpi slt, %id, %rows : index
    cf.assert %known, "no such token"
    %real = arith.cmpi sge, %id, %zero : index
    %j = linalg.index 1 : index
    %r = scf.if %real -> f32 {
      %found = tensor.extract %table[%id, %j] : tensor<5x8xf32>
      scf.yield %found : f32
    } else {
      %nothing = arith.constant 0.0 : f32
      scf.yield %nothing : f32
    }
    linalg.yield %r : f32''',
    )
}
  return %y : tensor<6x8xf32>
}}"""


def test_lookup():
    table, ids = draw(5, 8), np.array([4, 0, -(2**40), 2, 2, 1])
    check(LOOKUP, [table, ids], np.where(ids[:, None] < 0, 0, table[ids.clip(0)]), tolerance=0)


def test_failed_assertion_names_its_place():
    with pytest.raises(RunError, match=r"exit status 1.*program.mlir:\d+:\d+: no such token"):
        run(LOOKUP, [draw(5, 8), np.array([4, 0, 5, 2, 2, 1])])


def test_tensor_ops():
    program = """func.func @main(%x: tensor<3x4xi32>, %at: index, %unused: tensor<2xf32>)
        -> (tensor<6x7xi32>, tensor<3x10xi32>, tensor<2x2xi32>, tensor<3x4xf32>, tensor<3x4xi32>, tensor<3x4xi32>, i32) {
      %c1 = arith.constant 1 : index
      %padded = tensor.pad %x low[1, 3] high[2, 0] {
      ^bb0(%i: index, %j: index):
        %sum = affine.apply affine_map<(i, j) -> (10 * i + j)>(%i, %j)
        %value = arith.index_cast %sum : index to i32
        tensor.yield %value : i32
      } : tensor<3x4xi32> to tensor<6x7xi32>
      %slice = tensor.extract_slice %x[0, %at] [3, 2] [1, 1] : tensor<3x4xi32> to tensor<3x2xi32>
      %joined = tensor.concat dim(1) %x, %slice, %x : (tensor<3x4xi32>, tensor<3x2xi32>, tensor<3x4xi32>) -> tensor<3x10xi32>
      %p = tensor.extract %x[%at, %c1] : tensor<3x4xi32>
      %q = arith.muli %p, %p : i32
      %listed = tensor.from_elements %p, %q, %q, %p : tensor<2x2xi32>
      %inserted = tensor.insert %q into %x[%c1, %at] : tensor<3x4xi32>
      %bits = tensor.bitcast %x : tensor<3x4xi32> to tensor<3x4xf32>
      return %padded, %joined, %listed, %bits, %inserted, %x, %q
          : tensor<6x7xi32>, tensor<3x10xi32>, tensor<2x2xi32>, tensor<3x4xf32>, tensor<3x4xi32>, tensor<3x4xi32>, i32
    }"""
    x = np.arange(12, dtype=np.int32).reshape(3, 4)
    padded = np.add.outer(10 * np.arange(6), np.arange(7))
    padded[1:4, 3:] = x
    inserted = x.copy()
    inserted[1, 2] = 81
    wanted = [
        padded,
        np.hstack([x, x[:, 2:], x]),
        [[9, 81], [81, 9]],
        x.view(np.float32),
        inserted,
        x,
        81,
    ]
    check(program, [x, np.int64(2), draw(2)], *wanted, tolerance=0)


def test_constants():
    program = """func.func @main() -> (tensor<3xi1>, tensor<2xbf16>, tensor<2xi32>, tensor<2xi32>, tensor<f64>) {
      %flags = arith.constant dense<[true, false, true]> : tensor<3xi1>
      %halves = arith.constant dense<[0.5, -2.0]> : tensor<2xbf16>
      %stored = arith.constant dense_resource<pair> : tensor<2xi32>
      %one = arith.constant dense<1.5> : tensor<f64>
      return %flags, %halves, %stored, %stored, %one : tensor<3xi1>, tensor<2xbf16>, tensor<2xi32>, tensor<2xi32>, tensor<f64>
    }
    {-# dialect_resources: { builtin: { pair: "0x0400000007000000FFFFFFFF" } } #-}"""
    check(program, [], [1, 0, 1], [0.5, -2], [7, -1], [7, -1], 1.5, tolerance=0)


@pytest.mark.parametrize("shape", [(6, 50), (700, 130)])
def test_layer_norm_is_one_kernel(shape):
    x, row = tensor(shape), tensor(shape[:1])
    program = f"""func.func @main(%x: {x}) -> {x} {{
      %zeros = arith.constant dense<0.0> : {row}
      %n = arith.constant {shape[1]}.0 : f32
      %e = tensor.empty() : {x}
      %sum = linalg.reduce {{ arith.addf }} ins(%x : {x}) outs(%zeros : {row}) dimensions = [1]
      {
        generic(
            "%centred",
            "ij,i->ij",
            {"%x": x, "%sum": row},
            {"%e": x},
            '''
        %mean = arith.divf %b, %n : f32
        %r = arith.subf %a, %mean : f32
        linalg.yield %r : f32''',
        )
    }
      %squares = linalg.square ins(%centred : {x}) outs(%e : {x}) -> {x}
      %spread = linalg.reduce {{ arith.addf }} ins(%squares : {x}) outs(%zeros : {
        row
    }) dimensions = [1]
      %scale = linalg.rsqrt ins(%spread : {row}) outs(%zeros : {row}) -> {row}
      %scales = linalg.broadcast ins(%scale : {row}) outs(%e : {x}) dimensions = [1]
      %y = linalg.mul ins(%centred, %scales : {x}, {x}) outs(%e : {x}) -> {x}
      return %y : {x}
    }}"""
    values = draw(*shape)
    centred = values - values.mean(1, keepdims=True)
    check(
        program,
        [values],
        centred / np.linalg.norm(centred, axis=1, keepdims=True),
        flags=["--rank-threads=3"],
    )
    assert count(program, "kernel", "alloc") == [1, 0]


@pytest.mark.parametrize("element", ["index", "i32", "i8"])
@pytest.mark.parametrize("predicate", ["slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"])
def test_masks_split_loops(predicate, element):
    """The bound runs from below 0 to beyond the row, and an i8 wraps on the way."""
    cast = (
        "arith.addi {}, %zero : index"
        if element == "index"
        else f"arith.index_cast {{}} : index to {element}"
    )
    body = f"""%zero = arith.constant 0 : index
      %shift = arith.constant -5 : index
      %i = linalg.index 0 : index
      %j = linalg.index 1 : index
      %k = arith.addi %i, %shift : index
      %bound = {cast.format("%k")}
      %column = {cast.format("%j")}
      %r0 = arith.cmpi {predicate}, %column, %bound : {element}
      %r1 = arith.cmpi {predicate}, %bound, %column : {element}"""
    dtype = ELEMENTS.get(element, np.int64)
    i, j = (each.astype(dtype) for each in np.indices((150, 140)) - np.array([5, 0])[:, None, None])
    if predicate[0] == "u":
        i, j = (each.view(f"u{each.itemsize}") for each in (i, j))
    compare = getattr(operator, predicate[1:])
    for wanted, results in ((compare(j, i), "%r0"), (compare(i, j), "%r1")):
        program = pointwise(i.shape, [], ["i1"], body).replace(
            "linalg.yield %r0", f"linalg.yield {results}"
        )
        check(program, [], wanted, tolerance=0)


def test_large_transpose():
    program = """func.func @main(%x: tensor<3x130x259xf32>) -> tensor<259x3x130xf32> {
      %e = tensor.empty() : tensor<259x3x130xf32>
      %y = linalg.transpose ins(%x : tensor<3x130x259xf32>) outs(%e : tensor<259x3x130xf32>) permutation = [2, 0, 1]
      return %y : tensor<259x3x130xf32>
    }"""
    x = draw(3, 130, 259)
    check(program, [x], x.transpose(2, 0, 1), tolerance=0, flags=["--rank-threads=2"])


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, *sys.argv[1:]]))
