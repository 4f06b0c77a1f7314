"""Runs a Graph on an array library. NumPy in float64 is the reference for every result."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from bench.graph import Graph, Value

# Each takes the Value and then its operands' arrays.
Ops = Mapping[str, Callable[..., Any]]


def _binary(op: Callable[[Any, Any], Any], value: Value, a: Any, b: Any = None) -> Any:
    return op(a, value.attr if b is None else b)


def _slice(value: Value, x: Any) -> Any:
    dim, start = value.attr
    return x[(slice(None),) * dim + (slice(start, start + value.shape[dim]),)]


COMMON: Ops = {
    "matmul": lambda _, a, b: a @ b,
    "add": partial(_binary, operator.add),
    "sub": partial(_binary, operator.sub),
    "mul": partial(_binary, operator.mul),
    "div": partial(_binary, operator.truediv),
    "view": lambda v, x: x.reshape(v.shape),
    "slice": _slice,
}


def numpy_like(xp: Any) -> Ops:
    def softmax(_: Value, x: Any) -> Any:
        e = xp.exp(x - x.max(-1, keepdims=True))
        return e / e.sum(-1, keepdims=True)

    return {
        **COMMON,
        "exp": lambda _, x: xp.exp(x),
        "log": lambda _, x: xp.log(x),
        "tanh": lambda _, x: xp.tanh(x),
        "rsqrt": lambda _, x: 1 / xp.sqrt(x),
        "sigmoid": lambda _, x: 1 / (1 + xp.exp(-x)),
        "softmax": softmax,
        "causal": lambda _, x: xp.where(xp.tri(*x.shape[-2:], dtype=bool), x, -np.inf),
        "sum": lambda v, x: x.sum(v.attr, keepdims=True),
        "max": lambda v, x: x.max(v.attr, keepdims=True),
        "mean": lambda v, x: x.mean(v.attr, keepdims=True),
        "permute": lambda v, x: x.transpose(v.attr),
        "cat": lambda v, *xs: xp.concatenate(xs, v.attr),
        "lookup": lambda _, table, ids: table[ids],
        "redistribute": lambda _, x: x,
    }


def evaluate(graph: Graph, ops: Ops, inputs: Sequence[Any]) -> list[Any]:
    arrays = dict(zip(graph.inputs, inputs, strict=True))
    last_user = {operand: value for value in graph.values for operand in value.operands}
    kept = {value for value, _ in graph.outputs}
    for value in graph.values:
        if value.operands:
            arrays[value] = ops[value.op](value, *(arrays[operand] for operand in value.operands))
        for operand in set(value.operands) - kept:
            if last_user[operand] is value:
                del arrays[operand]
    return [arrays[value] for value, _ in graph.outputs]


def reference(graph: Graph, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    wide = [x.astype(np.float64) if x.dtype == np.float32 else x for x in inputs]
    return evaluate(graph, numpy_like(np), wide)


def mismatch(got: Sequence[np.ndarray], want: Sequence[np.ndarray], tolerance: float = 1e-4) -> str:
    """Says how the results differ, or returns "" when they agree. NaN never agrees."""
    for index, (a, b) in enumerate(zip(got, want, strict=True)):
        if a.shape != np.shape(b):
            return f"result {index} has shape {a.shape}, not {np.shape(b)}"
        error = np.max(np.abs(a - b), initial=0) / max(np.max(np.abs(b), initial=0), 1e-2)
        if not error <= tolerance:
            return f"result {index} is off by {error:.2g} of its largest element"
    return ""
