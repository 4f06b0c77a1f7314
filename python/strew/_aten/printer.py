"""Prints a block of ATen ops, in the form that transforms/import/aten/Graph.h describes."""

import itertools
import string
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import sympy
import torch
from torch._subclasses.fake_tensor import FakeTensor, unset_fake_temporarily
from torch.utils import _pytree
from torch.utils._sympy.functions import FloorDiv

from .kernels import FrameworkOp, as_bytes
from .lowered import short_name
from .signature import Graph
from .sizes import Scalars, Symbols, Value, expression, spell_float
from .tracing import SYMBOLIC, Block, Call, Place, tensors

_ELEMENTS = {
    torch.bool: "i1",
    **{getattr(torch, f"int{bits}"): f"i{bits}" for bits in (8, 16, 32, 64)},
    **{getattr(torch, f"uint{bits}"): f"ui{bits}" for bits in (8, 16, 32, 64)},
    **{getattr(torch, f"float{bits}"): f"f{bits}" for bits in (16, 32, 64)},
    **{getattr(torch, f"complex{2 * bits}"): f"complex<f{bits}>" for bits in (16, 32, 64)},
    torch.bfloat16: "bf16",
    torch.float8_e4m3fn: "f8E4M3FN",
    torch.float8_e5m2: "f8E5M2",
}
_COMPARISONS = frozenset(("eq", "ne", "lt", "le", "gt", "ge", "isnan", "signbit"))


def _quote(text: str) -> str:
    data = text.encode(errors="surrogateescape")
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in data)
    return f'"{"".join(plain)}"'


def check_elements(arguments: Mapping[str, Any]) -> None:
    """Refuses an argument of a type that strew lacks by its name, which the graph does not have."""
    for name, tensor in arguments.items():
        if isinstance(tensor, torch.Tensor) and tensor.dtype not in _ELEMENTS:
            raise ValueError(f"{name} is a tensor of {tensor.dtype}, which strew lacks")


def tensor_type(tensor: Any) -> str:
    if tensor.dtype not in _ELEMENTS or tensor.layout != torch.strided:
        kind = tensor.dtype if tensor.layout == torch.strided else tensor.layout
        raise NotImplementedError(f"has a tensor of {kind}, which strew lacks")
    sizes = (size if type(size) is int else expression(size) for size in tensor.shape)
    shape = "".join("?x" if getattr(size, "free_symbols", ()) else f"{size}x" for size in sizes)
    return f"tensor<{shape}{_ELEMENTS[tensor.dtype]}>"


def _dynamic_sizes(tensor: Any) -> list[Any]:
    sizes = (expression(size) for size in tensor.shape if type(size) is not int)
    return [size for size in sizes if size.free_symbols]


def _names(values: Iterable[Value]) -> str:
    return ", ".join(each.name for each in values)


def _types(values: Iterable[Value]) -> str:
    return ", ".join(each.type for each in values)


def _listed(values: Sequence[Value]) -> str:
    return f"{_names(values)} : {_types(values)}" if values else ""


class Printer:
    def __init__(self, symbols: Symbols, used: Container[int], rules: Mapping[str, str]) -> None:
        self.kernels: dict[str, FrameworkOp] = {}
        self._symbols, self._used, self._rules = symbols, used, rules
        self._unmet_rules = set(rules)
        self._lines: list[str] = []
        self._declarations: list[str] = []
        self._locations: dict[Place, str] = {}
        self._place = Place()
        self._numbers = itertools.count()
        self._values: dict[int, Value] = {}
        self._scalars = Scalars(lambda text, kind: self._emit(text, kind)[0])

    def graph(self, block: Block, mutated: Sequence[int]) -> Graph:
        try:
            conditions = self._symbols.conditions()
            inputs = [
                Value(f"%arg{i}", tensor_type(each) if torch.is_tensor(each) else "index")
                for i, each in enumerate(block.inputs)
            ]
            self._read_inputs(block.inputs, inputs)
            conditions = self._require(conditions)
            outputs = self._block(block)
            self._require(conditions)
        except NotImplementedError as lack:
            raise self._place.refuse(str(lack)) from None
        for name in self._unmet_rules:
            raise ValueError(f"there is a rule for {name}, but PyTorch runs no such op for strew")
        places = [f"{name} = {self._spell_place(at)}" for at, name in self._locations.items()]
        used = frozenset(i for i, each in enumerate(block.inputs) if id(each) in self._used)
        declarations = places + self._declarations
        return Graph(declarations, inputs, self._lines, outputs, self.kernels, mutated, used)

    @staticmethod
    def _spell_place(place: Place) -> str:
        line = f"({_quote(place.file)}:{place.line}:0)" if place.file else ""
        return f"loc({_quote(f'{place.module}/{place.op}')}{line})" if place.op else "loc(unknown)"

    def _location(self) -> str:
        return f"loc({self._locations.setdefault(self._place, f'#at{len(self._locations)}')})"

    def _fresh(self, *types: str) -> list[Value]:
        return [Value(f"%{next(self._numbers)}", each) for each in types]

    def _emit(self, text: str, *types: str) -> list[Value]:
        results = self._fresh(*types)
        self._lines.append(f"  {_names(results)}{' = ' if types else ''}{text} {self._location()}")
        return results

    def _read_inputs(self, fakes: Sequence[Any], inputs: Sequence[Value]) -> None:
        """Each symbol is read from the first dimension that has it, or else is an input itself.

        It is checked in the other dimensions.
        """
        known, sizes, numbers = self._scalars.known, [], {}
        for fake, value in zip(fakes, inputs, strict=True):
            if not torch.is_tensor(fake):
                numbers[expression(fake)] = value
                continue
            self._values[id(fake)] = value
            for dim, size in enumerate(map(expression, fake.shape)):
                if size.free_symbols:
                    at = self._scalars(sympy.Integer(dim)).name
                    (given,) = self._emit(f"tensor.dim {value.name}, {at} : {value.type}", "index")
                    known[read := sympy.Dummy(integer=True, nonnegative=True)] = given
                    sizes.append((fake, value, size, read))
                    if size.is_Symbol:
                        known.setdefault(size, given)
        known.update({n: value for n, value in numbers.items() if n.is_Symbol and n not in known})
        for _, _, size, read in sizes:
            for symbol in size.free_symbols - known.keys():
                offset, factor = size.subs(symbol, 0), size.coeff(symbol)
                known[symbol] = self._scalars(FloorDiv(read - offset, factor))
        for fake, value, size, read in sizes:
            if self._scalars(size) != known[read]:
                self._assert(
                    sympy.Eq(size, read), f"each size {self._symbols.describe(size)} alike"
                )
                # A copy has the very sizes of the other tensors, so they are known to be equal.
                if self._values[id(fake)] is value and id(fake) in self._used:
                    self._define(fake, self._aten("expand", [fake], [fake])[0])

    def _assert(self, condition: Any, words: str) -> None:
        message = _quote(f"the module was compiled for {words}")
        self._emit(f"cf.assert {self._scalars(condition).name}, {message}")

    def _require(self, conditions: Sequence[Any]) -> list[Any]:
        """Gives those whose symbols are not known yet."""
        later = [each for each in conditions if not each.free_symbols <= self._scalars.known.keys()]
        for each in conditions:
            if each not in later:
                self._assert(each, self._symbols.describe(each))
        return later

    def _define(self, fake: Any, value: Value) -> None:
        if isinstance(fake, torch.Tensor):
            self._values[id(fake)] = value
        elif isinstance(fake, SYMBOLIC) and expression(fake).is_Symbol:
            self._scalars.known.setdefault(expression(fake), value)

    def _value(self, given: Any) -> Value:
        if not isinstance(given, torch.Tensor):
            return self._scalars(expression(given))
        if id(given) not in self._values:
            self._values[id(given)] = self._constant(given)
        return self._values[id(given)]

    def _constant(self, tensor: Any) -> Value:
        real = tensor.constant if isinstance(tensor, FakeTensor) else tensor
        if real is None or real.is_meta:
            raise NotImplementedError("reads a tensor that has no data, and is no buffer or input")
        kind = tensor_type(real)
        with unset_fake_temporarily():
            if not real.numel():
                data = ""
            elif real.dtype == torch.bool:
                data = str(real.tolist()).lower()
            else:
                data = f'"0x{as_bytes(real.detach().cpu()).tobytes().hex()}"'
        signless = kind.replace("ui", "i")
        (value,) = self._emit(f"arith.constant dense<{data}> : {signless}", signless)
        if signless == kind:
            return value
        return self._emit(f"tensor.bitcast {value.name} : {signless} to {kind}", kind)[0]

    def _block(self, block: Block) -> list[Value]:
        for call in block.calls:
            self._place = call.place
            if not call.stays_whole:
                self._lowered(call)
            elif call.name == "cond":
                self._cond(call)
            elif call.name == "while_loop":
                self._while_loop(call)
            else:
                self._framework_op(call)
        return [self._value(each) for each in block.outputs]

    def _spell(self, given: Any, operands: list[Value]) -> str:
        if isinstance(given, list | tuple):
            return f"[{', '.join(self._spell(each, operands) for each in given)}]"
        if isinstance(given, SYMBOLIC) and not expression(given).free_symbols:
            given = given.node.pytype(expression(given))
        if isinstance(given, (torch.Tensor, *SYMBOLIC)):
            operands.append(self._value(given))
            return '"%"'
        if isinstance(given, int):
            return str(given - 2**64 if given >= 2**63 else given).lower()
        if isinstance(given, float):
            return spell_float(given)
        if isinstance(given, complex):
            parts = (spell_float(each).removesuffix(" : f64") for each in (given.real, given.imag))
            return f"#complex.number<:f64 {', '.join(parts)}>"
        return _quote(given) if isinstance(given, str) else "unit"

    def _aten(self, name: str, arguments: Sequence[Any], results: Sequence[Any]) -> list[Value]:
        """A result is a tensor or a type."""
        operands: list[Value] = []
        attributes = f"args = {self._spell(arguments, operands)}"
        if name in _COMPARISONS:
            # A Python number of the same kind promotes as a symbolic one does.
            sides = [x.node.pytype(0) if isinstance(x, SYMBOLIC) else x for x in arguments]
            attributes += f", dtype = {_ELEMENTS[torch.result_type(sides[0], sides[-1])]}"
        for first in tensors(results[:1]):
            operands += map(self._scalars, _dynamic_sizes(first))
        types = [each if isinstance(each, str) else tensor_type(each) for each in results]
        signature = f"({_types(operands)}) -> ({', '.join(types)})"
        return self._emit(
            f'"aten.{name}"({_names(operands)}) {{{attributes}}} : {signature}', *types
        )

    def _require_kept(self, x: Any, dims: Any = None) -> None:
        """A squeeze would drop a dynamic dimension that turns out to have size 1."""
        for dim in range(x.dim()) if dims is None or not x.dim() else _pytree.tree_leaves(dims):
            if (size := expression(x.shape[dim])).free_symbols:
                words = f"{self._symbols.describe(size)} != 1, since it squeezes that dimension"
                self._assert(sympy.Ne(size, 1, evaluate=False), words)

    def _lowered(self, call: Call) -> None:
        name, results = short_name(call), tensors(call.result)
        if name == "squeeze":
            self._require_kept(*call.arguments())
        if name == "_local_scalar_dense":
            for symbol in expression(call.result).free_symbols - self._scalars.known.keys():
                kind = "index" if symbol.is_integer else "f64"
                (self._scalars.known[symbol],) = self._aten(name, call.args, [kind])
        elif name == "barrier":
            inputs = list(map(self._value, call.args[0]))
            passed = self._emit(f"strew.barrier {_listed(inputs)}", *(x.type for x in inputs))
            for fake, value in zip(results, passed, strict=True):
                self._define(fake, value)
        elif name == "redistribute":
            given, sharding = self._value(call.args[0]), call.args[1]
            text = f"strew.redistribute {given.name} to {sharding} : {given.type}"
            self._define(call.result, self._emit(text, given.type)[0])
        elif name == "alias" and tensor_type(call.args[0]) == tensor_type(call.result):
            self._define(call.result, self._value(call.args[0]))
        else:
            for fake, value in zip(
                results, self._aten(name, call.arguments(), results), strict=True
            ):
                self._define(fake, value)

    @contextmanager
    def _region(self, block: Block, inputs: Sequence[Value]) -> Iterator[list[Value]]:
        """Gives the block's outputs. What it defines is forgotten afterwards."""
        outer = dict(self._values), dict(self._scalars.known), self._place
        for fake, value in zip(block.inputs, inputs, strict=True):
            self._define(fake, value)
        yield self._block(block)
        self._values, self._scalars.known, self._place = outer

    def _truth(self, given: Any) -> Value:
        if isinstance(given, torch.Tensor):
            return self._aten("_local_scalar_dense", [given], ["i1"])[0]
        return self._value(given)

    def _results(self, call: Call) -> list[Value]:
        fakes = _pytree.tree_leaves(call.result)
        results = self._fresh(*(tensor_type(x) if torch.is_tensor(x) else "index" for x in fakes))
        for fake, value in zip(fakes, results, strict=True):
            self._define(fake, value)
        return results

    def _cond(self, call: Call) -> None:
        test, if_true, if_false, operands = call.args
        inputs, truth = list(map(self._value, operands)), self._truth(test)
        results = self._results(call)
        assigned = f"{_names(results)} = " if results else ""
        self._lines.append(f"  {assigned}scf.if {truth.name} -> ({_types(results)}) {{")
        for branch, end in (if_true, "} else {"), (if_false, f"}} {self._location()}"):
            with self._region(branch, inputs) as outputs:
                self._emit(f"scf.yield {_listed(outputs)}")
            self._lines.append(f"  {end}")

    def _while_loop(self, call: Call) -> None:
        test, body, carried, others = call.args
        starts, fixed = list(map(self._value, carried)), list(map(self._value, others))
        before, after = (self._fresh(*(each.type for each in starts)) for _ in range(2))
        pairs = ", ".join(f"{a.name} = {b.name}" for a, b in zip(before, starts, strict=True))
        signature = f"({_types(starts)}) -> ({_types(starts)})"
        self._lines.append(
            f"  {_names(self._results(call))} = scf.while ({pairs}) : {signature} {{"
        )
        with self._region(test, before + fixed):
            self._emit(f"scf.condition({self._truth(test.outputs[0]).name}) {_listed(before)}")
        self._lines.append(f"  }} do {{\n  ^body({', '.join(map(': '.join, after))}):")
        with self._region(body, after + fixed) as outputs:
            self._emit(f"scf.yield {_listed(outputs)}")
        self._lines.append(f"  }} {self._location()}")

    def _framework_op(self, call: Call) -> None:
        if call.name.startswith("aten::as_strided"):
            raise NotImplementedError("reads memory that lies between a tensor's elements")
        if hasattr(call.op, "_schema") and call.op._schema.is_mutable:
            raise NotImplementedError("changes a tensor that is no buffer or input")
        # An op that changes its operands comes wrapped in one that copies them first.
        name = str(call.args[0] if call.name.startswith("auto_functionalized") else call.op)
        name = f"aten.{short_name(call)}.default" if call.name.startswith("strew::") else name
        key = next((each for each in (name, name.rpartition(".")[0]) if each in self._rules), "")
        self._unmet_rules.discard(key)
        rule = self._rules.get(key)
        kernel = FrameworkOp(
            call, [bool(rule) or id(x) in self._used for x in tensors(call.result)]
        )
        given, numbers, results = kernel.split(call)
        operands = list(map(self._value, given))
        for number in numbers:
            element = {int: "i64", float: "f64", bool: "i1"}[number.node.pytype]
            operands += self._aten("scalar_tensor", [number], [f"tensor<{element}>"])
        if rule:
            rule = rule.replace("->", "," * len(numbers) + "->")
        elif any(map(_dynamic_sizes, results)):
            rule = self._whole_rule(
                [x.shape for x in given] + [()] * len(numbers), results, operands
            )

        symbol = f"{name}.{len(self.kernels)}"
        self.kernels[symbol] = kernel
        types = list(map(tensor_type, results))
        signature = f"({_types(operands)}) -> ({', '.join(types)})"
        ruled = f" attributes {{strew.rule = {_quote(rule)}}}" if rule else ""
        callee = f"@{_quote(symbol)}"
        self._declarations.append(
            f"func.func private {callee}{signature}{ruled} {self._location()}"
        )
        marked = f"{{strew.framework_op = {_quote(name)}}}"
        made = self._emit(f"func.call {callee}({_names(operands)}) {marked} : {signature}", *types)
        for fake, value in zip(results, made, strict=True):
            self._define(fake, value)

    def _whole_rule(self, shapes: list[Any], results: Sequence[Any], operands: list[Value]) -> str:
        """A kernel's results take their dynamic sizes from its operands, so this may add some."""
        given = {expression(size) for shape in shapes for size in shape}
        for size in dict.fromkeys(size for each in results for size in _dynamic_sizes(each)):
            if size not in given:
                shapes.append([size])
                kind = "tensor<?xi1>"
                operands += self._emit(f"tensor.empty({self._scalars(size).name}) : {kind}", kind)
        letters: dict[Any, str] = {}

        def term(shape: Any) -> str:
            for size in map(expression, shape):
                if size not in letters and len(letters) == len(string.ascii_uppercase):
                    raise NotImplementedError("has more distinct sizes than a rule has letters")
                letters[size] = letters.get(size) or string.ascii_uppercase[len(letters)]
            return "".join(letters[expression(size)] for size in shape)

        return f"{','.join(map(term, shapes))}->{','.join(term(each.shape) for each in results)}"
