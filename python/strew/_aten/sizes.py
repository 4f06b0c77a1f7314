"""Symbolic sizes: how inputs get them, and their expressions as MLIR."""

import contextlib
import inspect
import os
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from types import CodeType
from typing import Any, NamedTuple

import sympy
import torch
from torch._dynamo.source import ConstantSource
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._sympy.numbers import int_oo


def _in_torch(*paths: str) -> tuple[str, ...]:
    return tuple(os.path.join(os.path.dirname(torch.__file__), each) for each in paths)


_GO_BETWEENS = (__file__, *_in_torch("fx/experimental/sym", "fx/experimental/rec", "__init__.py"))
_OF_LAYOUTS = _in_torch("_prims_common/__init__.py")
# Where sizes differ, these take a way that is right for equal ones too.
_OF_SHAPES = (
    *_in_torch("_meta_registrations", "_subclasses", "_refs/__init__", "_ops", "_export", "utils"),
    *_in_torch("_prims/", "nn/functional", "fx/experimental/proxy_tensor"),
    os.path.dirname(__file__),
)


class Value(NamedTuple):
    name: str
    type: str


def expression(number: Any) -> Any:
    if not hasattr(number, "node"):
        return sympy.sympify(number)
    settled = getattr(number.node.shape_env, "settled", None)
    return number.node.expr.xreplace(settled) if settled else number.node.expr


def memory_order(tensor: Any) -> list[int]:
    """Its dimensions, from the outermost."""
    order = list(range(tensor.dim()))
    # Asking a symbolic stride would restrict it.
    strides = [each.node.hint if hasattr(each, "node") else each for each in tensor.stride()]
    sizes = [each.node.hint if hasattr(each, "node") else each for each in tensor.shape]
    moving = [stride for stride, size in zip(strides, sizes, strict=True) if size > 1]
    if 0 not in (*strides, *sizes) and moving != sorted(moving, reverse=True):
        order.sort(key=strides.__getitem__, reverse=True)
    return order


def _is_harmless(question: Any, answer: bool, asker: CodeType) -> bool:
    if not isinstance(question, sympy.Eq | sympy.Ne):
        return asker.co_filename.startswith(_OF_LAYOUTS)
    # Poolings ask whether a remainder is 0, which matters only for negative numbers.
    if asker.co_name == "div_rtn":
        return True
    do_differ = answer == isinstance(question, sympy.Ne)
    return do_differ and asker.co_filename.startswith(_OF_LAYOUTS + _OF_SHAPES)


class Shapes(ShapeEnv):  # type: ignore[misc]
    """Lets PyTorch ask about layouts without restricting the sizes that a call may have.

    To lay out `x[:, :2]`, it asks whether the length is 2. The answer changes no value.
    """

    def __init__(self) -> None:
        super().__init__()
        # Expressions that the trace took to be one number. A size of 1 must be known to broadcast.
        self.settled: dict[Any, Any] = {}

    def evaluate_expr(self, expr: Any, hint: Any = None, *rest: Any, **named: Any) -> Any:
        if isinstance(hint, bool) and isinstance(expr, sympy.Rel):
            codes = (frame.f_code for frame, _ in traceback.walk_stack(inspect.currentframe()))
            asker = next(code for code in codes if not code.co_filename.startswith(_GO_BETWEENS))
            if _is_harmless(expr, hint, asker):
                return sympy.sympify(hint)
            is_equal = isinstance(expr, sympy.Eq if hint else sympy.Ne)
            if is_equal and expr.rhs == 1 and not expr.lhs.is_Symbol:
                self.settled[expr.lhs] = expr.rhs
        return super().evaluate_expr(expr, hint, *rest, **named)


class Symbols:
    """The symbols of one trace."""

    def __init__(self, shapes: Any) -> None:
        self.shapes = shapes
        self._named: dict[str, Any] = {}
        self._words: dict[Any, Any] = {}
        self._must_vary: dict[str, Any] = {}

    def fake(self, example: Any, dynamic: Mapping[int, Any]) -> Any:
        """A dense tensor like `example`, with its dimensions in the same order in memory."""
        if example.layout != torch.strided or example.is_nested:
            raise TypeError(f"strew takes dense tensors, not {example.layout}")
        sizes = list(example.shape)
        for dim, given in dynamic.items():
            sizes[dim] = self._size(given, int(sizes[dim]))
        fake = torch.empty_permuted(sizes, memory_order(example), dtype=example.dtype, device="cpu")
        return fake.requires_grad_(example.requires_grad)

    def integer(self, name: str, example: int, is_size: bool) -> Any:
        """A new symbol. A size is taken to be at least 2."""
        source = ConstantSource(f"s{len(self._named)}")
        create = self.shapes.create_symbol if is_size else self.shapes.create_unspecified_symbol
        symbol = create(example, source, DimDynamic.DYNAMIC)
        self._words[symbol] = sympy.Symbol(name)
        self._named[name] = self.shapes.create_symintnode(symbol, hint=example)
        return self._named[name]

    @contextlib.contextmanager
    def fixed(self, values: Sequence[int]) -> Iterator[None]:
        """For a while, the symbols stand for these numbers, in the order in which they were made."""
        before = self.shapes.settled
        self.shapes.settled = before | dict(
            zip(self._words, map(sympy.Integer, values), strict=True)
        )
        try:
            yield
        finally:
            self.shapes.settled = before

    def _size(self, given: Any, size: int) -> Any:
        hint = getattr(getattr(given, "type", given), "name", "")
        if given is None or isinstance(given, int) or hint == "STATIC":
            return size
        if hasattr(given, "root"):  # Such as 2 * d + 1.
            return given.fn(
                self._size(given.root, (size - given.fn(0)) // (given.fn(1) - given.fn(0)))
            )
        name = f"size{len(self._named)}" if hint else getattr(given, "__name__", given)
        if name not in self._named:
            # PyTorch would take a size of 0 or 1 to be fixed.
            size = max(size, 2)
            made = self.integer(name, size, is_size=True)
            least, most = getattr(given, "min", None), getattr(given, "max", None) or int_oo
            torch._check(made >= (least or 0))
            if size <= most < int_oo:
                torch._check(made <= most)
            if hint != "AUTO":
                self._must_vary[name] = made
        return self._named[name]

    def conditions(self) -> list[Any]:
        """What the trace took for granted, of sizes and of numbers that it read from tensors."""
        for name, size in self._must_vary.items():
            if expression(size).is_number:
                raise ValueError(f"the module works only if the dynamic size {name} is {size}")
        later = [each for some in self.shapes.deferred_runtime_asserts.values() for each in some]
        found = (self.shapes.replace(each.expr) for each in (*self.shapes.guards, *later))
        return [each for each in dict.fromkeys(found) if each is not sympy.true]

    def describe(self, condition: Any) -> str:
        if isinstance(condition, sympy.Rel):
            return (
                f"{self.describe(condition.lhs)} {condition.rel_op} {self.describe(condition.rhs)}"
            )
        with sympy.evaluate(False):
            return str(condition.xreplace(self._words))


# By the names of sympy's and PyTorch's classes: the op on integers and the op on floats.
_FOLDS = {
    "Add": ("addi", "addf"),
    "Mul": ("muli", "mulf"),
    "Max": ("maxsi", "maximumf"),
    "Min": ("minsi", "minimumf"),
    "And": ("andi", ""),
    "Or": ("ori", ""),
    "Mod": ("remsi", "remf"),
    "CleanDiv": ("divsi", ""),
}
_PREDICATES = {"==": "eq", "!=": "ne", "<": "slt", "<=": "sle", ">": "sgt", ">=": "sge"}
_ROUNDINGS = {"FloorToInt": "floor", "CeilToInt": "ceil", "RoundToInt": "roundeven"}
_ROUNDINGS |= {"TruncToInt": "trunc", "TruncToFloat": "trunc", "floor": "floor", "ceiling": "ceil"}


def spell_float(number: float) -> str:
    """As an f64 attribute."""
    special = {"inf": "0x7FF0000000000000", "-inf": "0xFFF0000000000000"}
    text = repr(number)
    if text == "nan":
        return "0x7FF8000000000000 : f64"
    if text in special:
        return f"{special[text]} : f64"
    return (text if "." in text else text.replace("e", ".0e")) + " : f64"


class Scalars:
    """Prints each expression once. Integers are `index`, and floats `f64`."""

    def __init__(self, emit: Callable[[str, str], Value]) -> None:
        self.known: dict[Any, Value] = {}
        self._emit = emit

    def __call__(self, expr: Any) -> Value:
        if expr not in self.known:
            self.known[expr] = self._build(expr)
        return self.known[expr]

    def _op(self, op: str, *operands: Value, gives: str = "") -> Value:
        names, kind = ", ".join(each.name for each in operands), operands[-1].type
        return self._emit(f"{op} {names} : {kind}", gives or kind)

    def _cast(self, op: str, value: Value, to: str) -> Value:
        return self._emit(f"arith.{op} {value.name} : {value.type} to {to}", to)

    def _float(self, expr: Any) -> Value:
        value = self(expr)
        if value.type == "f64":
            return value
        return self._cast("sitofp", self._cast("index_cast", value, "i64"), "f64")

    def _alike(self, exprs: Any) -> list[Value]:
        values = [self(each) for each in exprs]
        return list(map(self._float, exprs)) if any(v.type == "f64" for v in values) else values

    def _build(self, expr: Any) -> Value:
        kind, args = type(expr).__name__, expr.args
        if expr in (sympy.true, sympy.false):
            return self._emit(f"arith.constant {str(expr).lower()}", "i1")
        if expr.is_Integer:
            return self._emit(f"arith.constant {expr} : index", "index")
        if expr.is_Number:
            return self._emit(f"arith.constant {spell_float(float(expr))}", "f64")
        if kind in _FOLDS:
            values = self._alike(args)
            op = "arith." + _FOLDS[kind][values[0].type == "f64"]
            return reduce(lambda a, b: self._op(op, a, b), values)
        if isinstance(expr, sympy.Rel):
            a, b = self._alike(args)
            how = _PREDICATES[expr.rel_op]
            if a.type == "f64":
                return self._op(
                    f"arith.cmpf {'u' if how == 'ne' else 'o'}{how[-2:]},", a, b, gives="i1"
                )
            return self._op(f"arith.cmpi {how},", a, b, gives="i1")
        if kind in _ROUNDINGS:
            whole = self._op(f"math.{_ROUNDINGS[kind]}", self._float(args[0]))
            if kind == "TruncToFloat":
                return whole
            return self._cast("index_cast", self._cast("fptosi", whole, "i64"), "index")
        match kind:
            case "Identity":
                return self(args[0])
            case "ToFloat":
                return self._float(args[0])
            case "Not":
                return self._op("arith.xori", self(args[0]), self(sympy.true))
            case "Abs":
                return self(sympy.Max(args[0], -args[0], evaluate=False))
            case "FloorDiv" if args[0].is_nonnegative and args[1].is_positive:
                return self._op("arith.divsi", *map(self, args))
            case "FloorDiv":
                return self._op("arith.floordivsi", *map(self, args))
            case "PythonMod":
                a, b = map(self, args)
                multiple = self._op("arith.muli", self._op("arith.floordivsi", a, b), b)
                return self._op("arith.subi", a, multiple)
            case "IntTrueDiv" | "FloatTrueDiv":
                return self._op("arith.divf", *map(self._float, args))
            case "Pow" | "PowByNatural" if args[1].is_Integer and args[1] > 0:
                return self(sympy.Mul(*[args[0]] * int(args[1]), evaluate=False))
            case "PowByNatural":
                power = self._op("math.powf", *map(self._float, args))
                return self._cast("index_cast", self._cast("fptosi", power, "i64"), "index")
            case "Pow" | "FloatPow":
                return self._op("math.powf", *map(self._float, args))
            case "Piecewise" if len(args) == 2:
                return self._op(
                    "arith.select", self(args[0][1]), *self._alike([x for x, _ in args])
                )
            case _ if kind.startswith("OpaqueUnaryFn_"):
                return self._op("math." + kind.partition("_")[2], self._float(args[0]))
        raise NotImplementedError(f"needs the number {expr}, which strew cannot work out")
