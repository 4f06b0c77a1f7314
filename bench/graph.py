"""A small tensor program, written once and handed to NumPy, DTensor, XLA and strew alike."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Shape = tuple[int, ...]
# One entry per mesh axis: the tensor dimension that the axis shards, or None to replicate.
Placements = tuple[int | None, ...]


@dataclass(eq=False)
class Value:
    """One op and its result. Elements are f32, except for token ids, which are i64."""

    graph: Graph
    op: str
    operands: tuple[Value, ...]
    shape: Shape
    attr: Any = None

    def __post_init__(self) -> None:
        self.graph.values.append(self)

    def then(self, op: str, shape: Sequence[int], attr: Any = None, *others: Value) -> Value:
        return Value(self.graph, op, (self, *others), tuple(shape), attr)

    def __matmul__(self, other: Value) -> Value:
        a, b = self.shape, other.shape
        columns = b[-1:] if len(b) > 1 else ()
        return self.then(
            "matmul", np.broadcast_shapes(a[:-2], b[:-2]) + a[-2:-1] + columns, None, other
        )

    def binary(self, op: str, other: Value | float) -> Value:
        if isinstance(other, Value):
            return self.then(op, np.broadcast_shapes(self.shape, other.shape), None, other)
        return self.then(op, self.shape, float(other))

    def __add__(self, other: Value | float) -> Value:
        return self.binary("add", other)

    def __sub__(self, other: Value | float) -> Value:
        return self.binary("sub", other)

    def __mul__(self, other: Value | float) -> Value:
        return self.binary("mul", other)

    def __truediv__(self, other: Value | float) -> Value:
        return self.binary("div", other)

    def apply(self, op: str) -> Value:
        """exp, log, tanh, rsqrt, sigmoid; softmax (last dimension); causal (masks the last two)."""
        return self.then(op, self.shape)

    def reduce(self, op: str, dim: int) -> Value:
        """sum, max or mean over one dimension, which stays with size 1."""
        dim %= len(self.shape)
        return self.then(op, (*self.shape[:dim], 1, *self.shape[dim + 1 :]), dim)

    def view(self, *shape: int) -> Value:
        rest = math.prod(self.shape) // abs(math.prod(shape))
        return self.then("view", [rest if size == -1 else size for size in shape])

    def permute(self, *order: int) -> Value:
        return self.then("permute", [self.shape[dim] for dim in order], order)

    def slice(self, dim: int, start: int, stop: int) -> Value:
        dim %= len(self.shape)
        return self.then(
            "slice", (*self.shape[:dim], stop - start, *self.shape[dim + 1 :]), (dim, start)
        )

    def cat(self, dim: int, *others: Value) -> Value:
        shape = list(self.shape)
        shape[dim] += sum(other.shape[dim] for other in others)
        return self.then("cat", shape, dim, *others)

    def lookup(self, ids: Value) -> Value:
        return self.then("lookup", ids.shape + self.shape[1:], None, ids)

    def to(self, *placements: int | None) -> Value:
        return self.then("redistribute", self.shape, placements)


@dataclass
class Graph:
    mesh: dict[str, int]
    values: list[Value] = field(default_factory=list)
    inputs: dict[Value, Placements] = field(default_factory=dict)
    outputs: list[tuple[Value, Placements]] = field(default_factory=list)

    def _argument(self, op: str, shape: Shape, placements: Placements, attr: Any = None) -> Value:
        value = Value(self, op, (), shape, attr)
        self.inputs[value] = placements
        return value

    def input(self, shape: Shape, *placements: int | None) -> Value:
        return self._argument("input", shape, placements)

    def weight(self, shape: Shape, *placements: int | None) -> Value:
        """An input whose placements the automatic solver may choose afresh."""
        return self._argument("weight", shape, placements)

    def ids(self, shape: Shape, bound: int, *placements: int | None) -> Value:
        return self._argument("ids", shape, placements, bound)

    def output(self, value: Value, *placements: int | None) -> None:
        self.outputs.append((value, placements))

    def random_inputs(self, seed: int) -> list[np.ndarray]:
        rng = np.random.default_rng(seed)

        def draw(value: Value) -> np.ndarray:
            if value.op == "ids":
                return rng.integers(value.attr, size=value.shape)
            fan_in = value.shape[-2] if value.op == "weight" and len(value.shape) > 1 else 1
            return np.asarray(rng.standard_normal(value.shape) / math.sqrt(fan_in), np.float32)

        return [draw(value) for value in self.inputs]
