"""Builds a program twice over: as MLIR text, and as NumPy steps that say what it must give.

Elements are small whole numbers. Each value carries a bound on the sum of its terms' magnitudes, and one that its
type could not hold exactly is refused, so results are equal in whatever order ranks add them up.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from random import Random
from typing import Any

import ml_dtypes
import numpy as np
from placements import draw_sharding

STORED: dict[str, Any] = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    "complex<f32>": np.complex64,
    "i1": np.bool_,
    "i8": np.int8,
    "i32": np.int32,
    "i64": np.int64,
    "index": np.int64,
}
LARGEST_EXACT = {"f16": 2**11, "bf16": 2**8, "f32": 2**24, "f64": 2**53, "complex<f32>": 2**24}
COMPLEX = "complex<f32>"
REALS = ["f32", "f32", "f32", "f32", "f16", "f16", "bf16", "f64", "i8", "i32", "i64"]
MOST_ELEMENTS = 3000
# Past the widths of vectors, warps and tiles, and multiples of none.
LARGE_SIZES = [17, 33, 67, 130, 259, 1031]
# As f32, more than two of MPI's packets.
MOST_LARGE_ELEMENTS = 600_000
MOST_DIMS = 5


class UnfitError(Exception):
    """The op that was drawn does not suit its operands."""


def require(condition: object) -> None:
    if not condition:
        raise UnfitError


def is_float(element: str) -> bool:
    return element in ("f16", "bf16", "f32", "f64")


def computed_as(element: str) -> Any:
    return (
        np.float64
        if is_float(element)
        else np.complex128
        if element == COMPLEX
        else STORED[element]
    )


@dataclass(frozen=True)
class Dynamic:
    """A `?`: its size in this run, and the index that holds it."""

    size: int
    name: str


Size = int | Dynamic
Shape = tuple[Size, ...]


def number(size: Size) -> int:
    return size.size if isinstance(size, Dynamic) else size


def numbers(shape: Sequence[Size]) -> tuple[int, ...]:
    return tuple(map(number, shape))


def spell(sizes: Sequence[object]) -> str:
    return ", ".join(
        size.name if isinstance(size, Dynamic | Value) else str(size) for size in sizes
    )


def tensor_type(shape: Sequence[Size], element: str) -> str:
    return f"tensor<{''.join('?x' if isinstance(size, Dynamic) else f'{size}x' for size in shape)}{element}>"


@dataclass(eq=False)
class Value:
    name: str
    shape: Shape
    element: str
    bound: float
    is_scalar: bool = False
    is_used: bool = False

    @property
    def type(self) -> str:
        return self.element if self.is_scalar else tensor_type(self.shape, self.element)

    @property
    def rank(self) -> int:
        return len(self.shape)


def types(values: Sequence[Value]) -> str:
    return ", ".join(value.type for value in values)


Arrays = dict[Value, Any]


@dataclass
class Block:
    lines: list[str] = field(default_factory=list)
    steps: list[Callable[[Arrays], None]] = field(default_factory=list)
    # What later ops may use.
    tensors: list[Value] = field(default_factory=list)
    counters: list[Value] = field(default_factory=list)

    def run(self, arrays: Arrays) -> None:
        for step in self.steps:
            step(arrays)


@dataclass
class Setting:
    mesh: list[int]
    has_dynamic_sizes: bool
    has_dynamic_control: bool
    has_large_sizes: bool = False
    # Arguments of floats hold some NaN and infinities, which give the same in any order of a sum.
    has_non_finites: bool = False


class Program:
    def __init__(self, rng: Random, setting: Setting, prefix: str) -> None:
        self.rng = rng
        self.setting = setting
        self.prefix = prefix
        self.blocks = [Block()]
        self.callees: list[str] = []
        self.type_of: dict[str, str] = {}
        self.inputs: Arrays = {}
        self.attributes: dict[Value, list[str]] = {}
        # Values that may hold NaN or infinity, which are returned and not used.
        self.finals: list[Value] = []
        self.dynamics: list[Dynamic] = []

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def name(self, type_: str) -> str:
        name = f"%{self.prefix}_{len(self.type_of)}"
        self.type_of[name] = type_
        return name

    def line(self, text: str, type_: str, is_global: bool = False) -> str:
        """An op that the NumPy steps need not know."""
        name = self.name(type_)
        self.blocks[0 if is_global else -1].lines.append(f"{name} = {text}")
        return name

    def value(
        self, shape: Sequence[Size], element: str, bound: float, is_scalar: bool = False
    ) -> Value:
        require(bound <= LARGEST_EXACT.get(element, math.inf))
        most = MOST_LARGE_ELEMENTS if self.setting.has_large_sizes else MOST_ELEMENTS
        require(len(shape) <= MOST_DIMS and math.prod(max(1, n) for n in numbers(shape)) <= most)
        # NumPy and compilers disagree on the products of infinite complex numbers.
        require(element != COMPLEX or not self.setting.has_non_finites)
        value = Value("", tuple(shape), element, min(bound, 1e30), is_scalar)
        value.name = self.name(value.type)
        return value

    def define(
        self,
        results: Sequence[Value],
        text: str,
        operands: Sequence[Value],
        compute: Callable[..., Any],
    ) -> None:
        """`compute` takes the operands' arrays and gives the results'."""

        def step(arrays: Arrays) -> None:
            for result, array in zip(
                results, compute(*(arrays[each] for each in operands)), strict=True
            ):
                arrays[result] = np.asarray(array).astype(computed_as(result.element))
                assert arrays[result].shape == numbers(result.shape), text

        self.record(results, text, operands, step)

    def record(
        self,
        results: Sequence[Value],
        text: str,
        operands: Sequence[Value],
        step: Callable[[Arrays], None],
    ) -> None:
        for operand in operands:
            operand.is_used = True
        block = self.blocks[-1]
        block.lines.append(f"{spell(results)} = {text}")
        block.steps.append(step)
        block.tensors += [result for result in results if not result.is_scalar]

    def emit(
        self, result: Value, text: str, operands: Sequence[Value], compute: Callable[..., Any]
    ) -> Value:
        self.define([result], text, operands, lambda *arrays: [compute(*arrays)])
        return result

    def retire(self, value: Value) -> None:
        self.blocks[-1].tensors.remove(value)
        if len(self.blocks) == 1:
            self.finals.append(value)

    @contextmanager
    def region(self) -> Iterator[Block]:
        self.blocks.append(Block())
        try:
            yield self.blocks[-1]
        finally:
            self.blocks.pop()

    def sharding(self, value: Value) -> str:
        shape = [None if isinstance(size, Dynamic) else size for size in value.shape]
        return draw_sharding(self.rng, self.setting.mesh, shape, value.element != COMPLEX)

    def annotations(self, value: Value, sharded: float) -> list[str]:
        attributes = (
            [f"strew.sharding = #strew.sharding{self.sharding(value)}"]
            if self.chance(sharded)
            else []
        )
        if value.rank > 1 and self.chance(0.2):
            attributes.append(
                f"strew.stride_order = array<i64: {spell(self.permutation(value.rank))}>"
            )
        return attributes

    def permutation(self, count: int) -> list[int]:
        return self.rng.sample(range(count), count)

    def static_size(self) -> int:
        if self.setting.has_large_sizes and self.chance(0.5):
            return self.rng.choice(LARGE_SIZES)
        return (
            0
            if self.chance(0.015)
            else self.rng.choice([1, 2, 2, 3, 4, 4, 5, 6, 6, 7, 8, 8, 9, 12, 12, 16, 24])
        )

    def size(self) -> Size:
        if not self.setting.has_dynamic_sizes or self.chance(0.7):
            return self.static_size()
        if not self.dynamics or self.chance(0.3):
            size = 0 if self.chance(0.1) else self.static_size()
            holder = self.argument((Dynamic(size, ""),), "f32")
            self.blocks[0].tensors.remove(holder)
            self.dynamics.append(Dynamic(size, self.dim(holder, 0, is_global=True)))
        return self.rng.choice(self.dynamics)

    def shape(self, rank: int) -> Shape:
        return tuple(self.size() for _ in range(rank))

    def index(self, size: Size) -> str:
        return (
            size.name
            if isinstance(size, Dynamic)
            else self.line(f"arith.constant {size} : index", "index", True)
        )

    def dim(self, value: Value, dim: int, is_global: bool = False) -> str:
        return self.line(
            f"tensor.dim {value.name}, {self.index(dim)} : {value.type}", "index", is_global
        )

    def own_sizes(self, value: Value) -> list[Size]:
        """Its shape, with dynamic sizes mostly read from the value itself."""
        return [
            Dynamic(size.size, self.dim(value, dim))
            if isinstance(size, Dynamic) and self.chance(0.7)
            else size
            for dim, size in enumerate(value.shape)
        ]

    def arithmetic(self, op: str, sizes: Sequence[Size]) -> Size:
        """The sum ("addi") or product ("muli") of sizes."""
        total = sizes[0] if sizes else 1
        for size in sizes[1:]:
            result = number(total) + number(size) if op == "addi" else number(total) * number(size)
            if isinstance(total, Dynamic) or isinstance(size, Dynamic):
                text = f"arith.{op} {self.index(total)}, {self.index(size)} : index"
                total = Dynamic(result, self.line(text, "index", is_global=True))
            else:
                total = result
        return total

    def less(self, size: Size, taken: Size) -> Size:
        if isinstance(size, int) and isinstance(taken, int):
            return size - taken
        text = f"arith.subi {self.index(size)}, {self.index(taken)} : index"
        return Dynamic(number(size) - number(taken), self.line(text, "index", is_global=True))

    def amount(self, size: int) -> Size:
        """This number, which now and then is known only at run time."""
        if not self.setting.has_dynamic_sizes or self.chance(0.8):
            return size
        given = self.scalar_argument(abs(size))
        self.inputs[given] = np.asarray(size)
        return Dynamic(size, given.name)

    def draw_array(self, shape: Sequence[Size], element: str, low: int = -3, high: int = 3) -> Any:
        rng = np.random.default_rng(self.rng.getrandbits(32))
        array = np.asarray(rng.integers(low, high + 1, numbers(shape)))
        if element == COMPLEX:
            array = np.asarray(array + 1j * rng.integers(-1, 2, numbers(shape)))
        return np.asarray(array > 0) if element == "i1" else array.astype(computed_as(element))

    def argument(self, shape: Sequence[Size], element: str, low: int = -3, high: int = 3) -> Value:
        value = self.value(shape, element, max(-low, high) + (element == COMPLEX))
        array = self.inputs[value] = self.draw_array(shape, element, low, high)
        if self.setting.has_non_finites and is_float(element) and array.size:
            for _ in range(self.rng.randint(0, 3)):
                special = self.rng.choice([math.nan, math.inf, math.inf, -math.inf])
                array.flat[self.rng.randrange(array.size)] = special
        self.attributes[value] = self.annotations(value, sharded=0.75)
        self.blocks[0].tensors.insert(0, value)
        return value

    def scalar_argument(self, high: int) -> Value:
        value = self.value((), "index", high, is_scalar=True)
        self.inputs[value] = self.draw_array((), "index", 0, high)
        self.attributes[value] = []
        return value

    def offset(self, high: int) -> Value:
        """An index from 0 to `high` that is known only at run time."""
        counters = [counter for block in self.blocks for counter in block.counters]
        if not counters or self.chance(0.3):
            return self.scalar_argument(high)
        counter = self.rng.choice(counters)
        text = f"arith.minsi {counter.name}, {self.index(high)} : index"
        return self.emit(
            self.value((), "index", high, True), text, [counter], lambda count: min(count, high)
        )

    def visible(self) -> list[Value]:
        return [value for block in self.blocks for value in block.tensors]

    def pick(self, suits: Callable[[Value], object] = lambda _: True) -> Value:
        """Mostly the newest tensor that suits, so that ops form chains."""
        suitable = [value for value in self.visible() if suits(value)]
        require(suitable)
        return suitable[-1] if self.chance(0.7) else self.rng.choice(suitable)

    def pick_real(self, least_rank: int = 0) -> Value:
        return self.pick(lambda value: value.element in REALS and value.rank >= least_rank)

    def operand(self, shape: Sequence[Size], element: str) -> Value:
        """A tensor of this type: one that there is, or a new argument."""
        known = [
            value
            for value in self.visible()
            if (value.shape, value.element) == (tuple(shape), element)
        ]
        return (
            self.rng.choice(known) if known and self.chance(0.6) else self.argument(shape, element)
        )

    def empty(self, shape: Sequence[Size], element: str) -> str:
        type_ = tensor_type(shape, element)
        return self.line(
            f"tensor.empty({spell([size for size in shape if isinstance(size, Dynamic)])}) : {type_}",
            type_,
        )

    def fill(self, shape: Sequence[Size], element: str, constant: float) -> Value:
        result = self.value(shape, element, abs(constant) if math.isfinite(constant) else 0)
        scalar = self.line(constant_op(constant, element), element)
        text = f"linalg.fill ins({scalar} : {element}) outs({self.empty(shape, element)} : {result.type}) -> {result.type}"
        self.emit(result, text, [], lambda: np.full(numbers(shape), constant))
        self.blocks[-1].tensors.remove(result)
        return result

    def accumulator(self, shape: Sequence[Size], element: str) -> Value:
        if self.chance(0.3):
            return self.operand(shape, element)
        return self.fill(
            shape, element, self.rng.choice([0, 0, 0, 1, -2] if element != "i1" else [0, 1])
        )


def constant_op(constant: float, element: str) -> str:
    if element == COMPLEX:
        return f"complex.constant [{constant:.1f} : f32, 0.0 : f32] : {COMPLEX}"
    if not math.isfinite(constant):
        return f"arith.constant 0x{np.array([constant], STORED[element]).tobytes()[::-1].hex()} : {element}"
    return f"arith.constant {float(constant) if is_float(element) else int(constant)} : {element}"


def generic(
    loops: int,
    maps: Sequence[Sequence[object]],
    ins: Sequence[Value],
    outs: Sequence[tuple[str, Value]],
    body: str,
) -> str:
    """In a map, a number is that loop and a string is an expression. The body reads %in0, ... and %out0, ..."""
    names = ", ".join(f"d{loop}" for loop in range(loops))
    exprs = [
        ", ".join(f"d{expr}" if isinstance(expr, int) else str(expr) for expr in each)
        for each in maps
    ]
    indexing = ", ".join(f"affine_map<({names}) -> ({each})>" for each in exprs)
    iterators = ", ".join(
        '"parallel"' if loop in maps[-1] else '"reduction"' for loop in range(loops)
    )
    arguments = [f"%in{i}: {value.element}" for i, value in enumerate(ins)]
    arguments += [f"%out{i}: {value.element}" for i, (_, value) in enumerate(outs)]
    results = types([value for _, value in outs])
    return (
        f"linalg.generic {{indexing_maps = [{indexing}], iterator_types = [{iterators}]}}"
        + (f" ins({spell(ins)} : {types(ins)})" if ins else "")
        + f" outs({', '.join(name for name, _ in outs)} : {results}) {{\n^bb0({', '.join(arguments)}):\n{body}\n}}"
        + f" -> ({results})"
    )
