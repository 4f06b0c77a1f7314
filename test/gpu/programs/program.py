"""Writes a test program as MLIR, beside the values that NumPy gives it."""

import dataclasses
import re
import zlib
from collections.abc import Callable
from pathlib import Path

import ml_dtypes
import numpy as np

BF16 = np.dtype(ml_dtypes.bfloat16)
TYPES = {
    "i1": np.dtype(bool),
    "i8": np.dtype(np.int8),
    "i16": np.dtype(np.int16),
    "i32": np.dtype(np.int32),
    "i64": np.dtype(np.int64),
    "f16": np.dtype(np.float16),
    "bf16": BF16,
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
    "complex<f32>": np.dtype(np.complex64),
    "complex<f64>": np.dtype(np.complex128),
}


@dataclasses.dataclass
class Tensor:
    """`value` is exact, or in float64. The dimensions in `dynamic` are `?` in the type."""

    name: str
    element: str
    value: np.ndarray
    dynamic: tuple = ()

    @property
    def type(self):
        sizes = ["?" if dim in self.dynamic else size for dim, size in enumerate(self.value.shape)]
        return f"tensor<{''.join(f'{size}x' for size in sizes)}{self.element}>"


def widened(array):
    if array.dtype.kind in "bi":
        return array
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


class Program:
    """`tolerance` is relative to a result's largest magnitude. Integers must be equal."""

    def __init__(self, name, mesh, tolerance):
        self.name, self.mesh, self.tolerance = name, mesh, tolerance
        self.random = np.random.default_rng(zlib.crc32(name.encode()))
        self.arguments, self.results, self.lines = [], [], []
        self.is_local = False
        self.flags = []

    @property
    def ranks(self):
        return int(np.prod(list(self.mesh.values())))

    def _attributes(self, tensor, sharding, order, alias=None):
        sharding = sharding or ", ".join(["replicate"] * len(self.mesh))
        attributes = [f"strew.sharding = #strew.sharding<@mesh, [{sharding}]>"] * bool(self.mesh)
        if self.is_local:
            attributes.append(f"strew.global_type = {tensor.type}")
        if order:
            attributes.append(f"strew.stride_order = array<i64: {', '.join(map(str, order))}>")
        if alias is not None:
            attributes.append(f"strew.alias = {alias}")
        return f"{tensor.type} {{{', '.join(attributes)}}}"

    def draw(self, shape, element):
        if element == "i1":
            return self.random.random(shape) < 0.5
        if element.startswith("i"):
            return self.random.integers(-100, 100, shape)
        real, imaginary = self.random.standard_normal((2, *shape))
        return real + 1j * imaginary if element.startswith("complex") else real

    def input(self, shape, element="f32", sharding=None, order=None, dynamic=(), value=None):
        value = np.asarray(self.draw(shape, element) if value is None else value)
        value = widened(value.astype(TYPES[element]))
        tensor = Tensor(f"%arg{len(self.arguments)}", element, value, dynamic)
        self.arguments.append((tensor, self._attributes(tensor, sharding, order)))
        return tensor

    def output(self, tensor, sharding=None, order=None, alias=None):
        self.results.append((tensor, self._attributes(tensor, sharding, order, alias)))

    def scalar(self, text):
        self.lines.append(f"%{len(self.lines)} = {text}")
        return f"%{len(self.lines) - 1}"

    def op(self, text, element, value, dynamic=()):
        """`{T}` in the text stands for the result's type."""
        tensor = Tensor("", element, np.asarray(value), dynamic)
        tensor.name = self.scalar(text.replace("{T}", tensor.type))
        return tensor

    def generic(self, spec, inputs, body, value, element=None, init=None):
        """`spec` is as for einsum. The body reads %a, %b, %c and %out, and defines %r; `{E}` stands
        for the result's element type. `init` is a constant or a tensor to reduce into."""
        element = element or inputs[0].element
        *operands, result = re.split(",|->", spec)
        loops = list(dict.fromkeys(result + "".join(operands)))
        dynamic = {
            letters[dim]: (tensor, dim)
            for tensor, letters in zip(inputs, operands, strict=True)
            for dim in tensor.dynamic
        }
        sizes = []
        for tensor, dim in (dynamic[letter] for letter in result if letter in dynamic):
            index = self.scalar(f"arith.constant {dim} : index")
            sizes.append(self.scalar(f"tensor.dim {tensor.name}, {index} : {tensor.type}"))
        unknown = tuple(dim for dim, letter in enumerate(result) if letter in dynamic)
        out = self.op(f"tensor.empty({', '.join(sizes)}) : {{T}}", element, value, unknown)
        if isinstance(init, Tensor):
            out = init
        elif init is not None:
            dialect = "complex" if element.startswith("complex") else "arith"
            start = self.scalar(f"{dialect}.constant {init} : {element}")
            fill = f"linalg.fill ins({start} : {element}) outs({out.name} : {{T}}) -> {{T}}"
            out = self.op(fill, element, value, unknown)
        maps = [
            f"affine_map<({', '.join(loops)}) -> ({', '.join(x)})>" for x in (*operands, result)
        ]
        kinds = ['"parallel"' if loop in result else '"reduction"' for loop in loops]
        scalars = "".join(f"%{name}: {x.element}, " for name, x in zip("abc", inputs, strict=False))
        return self.op(
            f"linalg.generic {{indexing_maps = [{', '.join(maps)}], "
            f"iterator_types = [{', '.join(kinds)}]}}\n"
            f"  ins({', '.join(x.name for x in inputs)} : {', '.join(x.type for x in inputs)}) "
            f"outs({out.name} : {{T}}) {{\n^bb0({scalars}%out: {element}):\n"
            + body.replace("{E}", element).replace("; ", "\n")
            + f"\nlinalg.yield %r : {element}\n}} -> {{T}}",
            element,
            value,
            unknown,
        )

    def einsum(self, spec, a, b, element=None):
        value = np.einsum(spec, a.value, b.value)
        text = f'strew.einsum "{spec}" {a.name}, {b.name} : ({a.type}, {b.type}) -> {{T}}'
        return self.op(text, element or a.element, value)

    def mlir(self):
        axes = ", ".join(f"{axis} = {size}" for axis, size in self.mesh.items())
        arguments = ", ".join(f"{x.name}: {declared}" for x, declared in self.arguments)
        results = [tensor for tensor, _ in self.results]
        return "\n".join(
            [
                f"strew.mesh @mesh [{axes}]" if self.mesh else "",
                f"func.func @main({arguments}) -> ({', '.join(x for _, x in self.results)})",
                "attributes {strew.partitioned = @mesh} {" if self.is_local else "{",
                *self.lines,
                f"return {', '.join(x.name for x in results)} : "
                + ", ".join(x.type for x in results),
                "}\n",
            ]
        )

    def save(self, folder: Path):
        """Writes program.mlir, in0.npy and so on, and expected0.npy and so on."""
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "program.mlir").write_text(self.mlir())
        for prefix, tensors in (("in", self.arguments), ("expected", self.results)):
            for number, (tensor, _) in enumerate(tensors):
                stored = tensor.value.astype(TYPES[tensor.element], order="C")
                np.save(folder / f"{prefix}{number}.npy", stored)


CASES: dict[str, Callable[[], Program]] = {}


def case(*variants, tolerance=1e-5, **mesh):
    """Registers a function that fills a program, once for each variant that it takes."""

    def register(fill):
        for variant in [(each,) for each in variants] or [()]:
            name = "_".join([fill.__name__, *(re.sub(r"\W", "", str(each)) for each in variant)])

            def build(name=name, variant=variant):
                program = Program(name, mesh, tolerance)
                fill(program, *variant)
                return program

            CASES[name] = build
        return fill

    return register
