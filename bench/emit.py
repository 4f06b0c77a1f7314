"""Prints a Graph as MLIR: with strew's ops and annotations, or in upstream dialects alone."""

import math
import re
import struct
from collections.abc import Sequence
from typing import NamedTuple

from bench.graph import Graph, Placements, Shape, Value

BINARY = {"add": "arith.addf", "sub": "arith.subf", "mul": "arith.mulf", "div": "arith.divf"}
REDUCTIONS = {"sum": ("arith.addf", 0.0), "max": ("arith.maximumf", -math.inf)}


class Tensor(NamedTuple):
    name: str
    shape: Shape
    element: str = "f32"

    @property
    def type(self) -> str:
        return tensor_type(self.shape, self.element)


def tensor_type(shape: Shape, element: str = "f32") -> str:
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


def placements_text(placements: Placements) -> str:
    return ", ".join("replicate" if dim is None else f"shard({dim})" for dim in placements)


def _sharding(placements: Placements) -> str:
    return f"#strew.sharding<@mesh, [{placements_text(placements)}]>"


def _constant(number: float) -> str:
    return f"arith.constant 0x{struct.pack('>f', number).hex().upper()} : f32"


def _dims(shape: Shape, loops: Shape) -> list[str]:
    """The indexing of `shape` under NumPy broadcasting against `loops`."""
    first = len(loops) - len(shape)
    return [f"d{first + i}" if size == loops[first + i] else "0" for i, size in enumerate(shape)]


def _signature(operands: Sequence[Tensor], shape: Shape) -> str:
    return f": ({', '.join(x.type for x in operands)}) -> {tensor_type(shape)}"


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []

    def op(self, text: str, shape: Shape = ()) -> Tensor:
        result = Tensor(f"%{len(self.lines)}", shape)
        self.lines.append(f"  {result.name} = {text}")
        return result

    def init(self, shape: Shape, fill: float | None = None) -> Tensor:
        empty = self.op(f"tensor.empty() : {tensor_type(shape)}", shape)
        if fill is None:
            return empty
        scalar = self.op(_constant(fill)).name
        return self.op(
            f"linalg.fill ins({scalar} : f32) outs({empty.name} : {empty.type}) -> {empty.type}",
            shape,
        )

    def generic(
        self, ins: Sequence[Tensor], out: Tensor, maps: list[list[str]], body: list[str]
    ) -> Tensor:
        """The body reads %a, %b and %out, and defines %r."""
        count = max([len(out.shape), *(int(d[1:]) + 1 for dims in maps for d in dims if d != "0")])
        loops = [f"d{i}" for i in range(count)]
        indexing = ", ".join(
            f"affine_map<({', '.join(loops)}) -> ({', '.join(dims)})>" for dims in maps
        )
        iterators = ", ".join('"parallel"' if loop in maps[-1] else '"reduction"' for loop in loops)
        arguments = "".join(f"%{name}: {x.element}, " for name, x in zip("ab", ins, strict=False))
        return self.op(
            f"linalg.generic {{indexing_maps = [{indexing}], iterator_types = [{iterators}]}}\n"
            f"      ins({', '.join(x.name for x in ins)} : {', '.join(x.type for x in ins)})"
            f" outs({out.name} : {out.type}) {{\n  ^bb0({arguments}%out: f32):\n"
            + "".join(f"    {line}\n" for line in body)
            + f"    linalg.yield %r : f32\n  }} -> {out.type}",
            out.shape,
        )

    def pointwise(self, shape: Shape, ins: Sequence[Tensor], *body: str) -> Tensor:
        maps = [_dims(x.shape, shape) for x in ins] + [_dims(shape, shape)]
        return self.generic(ins, self.init(shape), maps, list(body))

    def binary(
        self, op: str, shape: Shape, ins: Sequence[Tensor], scalar: float | None = None
    ) -> Tensor:
        constant = [] if scalar is None else [f"%b = {_constant(scalar)}"]
        return self.pointwise(shape, ins, *constant, f"%r = {BINARY[op]} %a, %b : f32")

    def reduce(self, op: str, x: Tensor, dim: int) -> Tensor:
        combiner, identity = REDUCTIONS[op]
        dims = _dims(x.shape, x.shape)
        out = self.init((*x.shape[:dim], 1, *x.shape[dim + 1 :]), identity)
        return self.generic(
            [x],
            out,
            [dims, [*dims[:dim], "0", *dims[dim + 1 :]]],
            [f"%r = {combiner} %a, %out : f32"],
        )

    def matmul(self, shape: Shape, a: Tensor, b: Tensor) -> Tensor:
        return self.op(f"strew.matmul {a.name}, {b.name} {_signature([a, b], shape)}", shape)

    def view(self, shape: Shape, x: Tensor) -> Tensor:
        return self.op(f"strew.view {x.name} {_signature([x], shape)}", shape)

    def cat(self, shape: Shape, dim: int, xs: Sequence[Tensor]) -> Tensor:
        return self.op(
            f"strew.cat {', '.join(x.name for x in xs)} dim = {dim} {_signature(xs, shape)}", shape
        )

    def redistribute(self, x: Tensor, placements: Placements) -> Tensor:
        return self.op(
            f"strew.redistribute {x.name} to <@mesh, [{placements_text(placements)}]> : {x.type}",
            x.shape,
        )

    def value(self, value: Value, xs: list[Tensor]) -> Tensor:
        op, shape, attr, x = value.op, value.shape, value.attr, xs[0]
        match op:
            case "matmul":
                return self.matmul(shape, *xs)
            case "view":
                return self.view(shape, x)
            case "cat":
                return self.cat(shape, attr, xs)
            case "redistribute":
                return self.redistribute(x, attr)
            case "add" | "sub" | "mul" | "div":
                return self.binary(op, shape, xs, attr)
            case "exp" | "log" | "tanh" | "rsqrt":
                return self.pointwise(shape, xs, f"%r = math.{op} %a : f32")
            case "sigmoid":
                body = [
                    f"%one = {_constant(1)}",
                    "%n = arith.negf %a : f32",
                    "%e = math.exp %n : f32",
                ]
                return self.pointwise(
                    shape,
                    xs,
                    *body,
                    "%s = arith.addf %e, %one : f32",
                    "%r = arith.divf %one, %s : f32",
                )
            case "sum" | "max":
                return self.reduce(op, x, attr)
            case "mean":
                return self.binary("div", shape, [self.reduce("sum", x, attr)], x.shape[attr])
            case "softmax":
                shifted = self.binary("sub", shape, [x, self.reduce("max", x, len(shape) - 1)])
                e = self.pointwise(shape, [shifted], "%r = math.exp %a : f32")
                return self.binary("div", shape, [e, self.reduce("sum", e, len(shape) - 1)])
            case "causal":
                body = [
                    f"%i = linalg.index {len(shape) - 2} : index",
                    f"%j = linalg.index {len(shape) - 1} : index",
                ]
                body += [
                    "%seen = arith.cmpi ule, %j, %i : index",
                    f"%masked = {_constant(-math.inf)}",
                ]
                return self.pointwise(
                    shape, xs, *body, "%r = arith.select %seen, %a, %masked : f32"
                )
            case "permute":
                out = self.init(shape)
                operands = f"ins({x.name} : {x.type}) outs({out.name} : {out.type})"
                return self.op(f"linalg.transpose {operands} permutation = {list(attr)}", shape)
            case "slice":
                offsets = [attr[1] if dim == attr[0] else 0 for dim in range(len(shape))]
                window = f"{offsets} {list(shape)} {[1] * len(shape)}"
                return self.op(
                    f"tensor.extract_slice {x.name}{window} : {x.type} to {tensor_type(shape)}",
                    shape,
                )
            case "lookup":
                dims = _dims(shape, shape)
                body = [
                    "%i = arith.index_cast %a : i64 to index",
                    f"%j = linalg.index {len(shape) - 1} : index",
                ]
                body += [f"%r = tensor.extract {x.name}[%i, %j] : {x.type}"]
                return self.generic(xs[1:], self.init(shape), [dims[:-1], dims], body)
        raise ValueError(f"no MLIR form for {op}")


class _UpstreamPrinter(_Printer):
    def matmul(self, shape: Shape, a: Tensor, b: Tensor) -> Tensor:
        dims, k = _dims(shape, shape), f"d{len(shape)}"
        rank = max(len(a.shape), len(b.shape), 2) - 2
        left = _dims(a.shape[:-2], shape[:rank]) + ([dims[rank]] if len(a.shape) > 1 else []) + [k]
        right = _dims(b.shape[:-2], shape[:rank]) + [k] + ([dims[-1]] if len(b.shape) > 1 else [])
        body = ["%p = arith.mulf %a, %b : f32", "%r = arith.addf %p, %out : f32"]
        return self.generic([a, b], self.init(shape, 0.0), [left, right, dims], body)

    def view(self, shape: Shape, x: Tensor) -> Tensor:
        sizes_type = tensor_type((len(shape),), "index")
        sizes = self.op(f"arith.constant dense<{list(shape)}> : {sizes_type}").name
        return self.op(
            f"tensor.reshape {x.name}({sizes}) : ({x.type}, {sizes_type}) -> {tensor_type(shape)}",
            shape,
        )

    def cat(self, shape: Shape, dim: int, xs: Sequence[Tensor]) -> Tensor:
        names = ", ".join(x.name for x in xs)
        return self.op(
            f"tensor.concat dim({dim % len(shape)}) {names} {_signature(xs, shape)}", shape
        )

    def redistribute(self, x: Tensor, placements: Placements) -> Tensor:
        return x


def emit(graph: Graph, upstream: bool = False, open_weights: bool = False) -> str:
    """`upstream` leaves out everything of strew's; `open_weights` leaves the weights unannotated."""
    printer = _UpstreamPrinter() if upstream else _Printer()

    def annotation(value: Value, placements: Placements) -> str:
        bare = upstream or (open_weights and value.op == "weight")
        return "" if bare else f" {{strew.sharding = {_sharding(placements)}}}"

    tensors = {
        v: Tensor(f"%arg{i}", v.shape, "i64" if v.op == "ids" else "f32")
        for i, v in enumerate(graph.inputs)
    }
    arguments = [f"{x.name}: {x.type}{annotation(v, graph.inputs[v])}" for v, x in tensors.items()]
    for value in graph.values:
        if value.operands:
            tensors[value] = printer.value(value, [tensors[operand] for operand in value.operands])
    results = [tensors[value] for value, _ in graph.outputs]
    result_types = ", ".join(
        tensors[v].type + annotation(v, placements) for v, placements in graph.outputs
    )
    axes = ", ".join(f"{name} = {size}" for name, size in graph.mesh.items())
    return "\n".join(
        [
            *([] if upstream else [f"strew.mesh @mesh [{axes}]", ""]),
            "func.func @main(\n    " + ",\n    ".join(arguments) + f")\n    -> ({result_types}) {{",
            *printer.lines,
            f"  return {', '.join(x.name for x in results)} : {', '.join(x.type for x in results)}",
            "}\n",
        ]
    )


def in_bf16(mlir: str) -> str:
    """An emitted program with bf16 for f32. Its constants, in hexadecimal, lose their low half."""
    return re.sub(r"(0x[0-9A-F]{4})[0-9A-F]{4} : f32", r"\1 : f32", mlir).replace("f32", "bf16")
