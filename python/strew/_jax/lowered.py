"""JAX's lowered functions: their arguments' names, and how they are called."""

import dataclasses
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir
from jaxlib.mlir import ir

from .._native import Error
from .._program import Convention
from .._source import Source
from . import stablehlo


def _to_dotted(path: str) -> str:
    """`params['layers'][0]` becomes `params.layers.0`."""
    return re.sub(r"\['?(.*?)'?\]", r".\1", path)


def _name(argument: Any) -> str:
    # A colon would follow the name of a file.
    quoted = re.match(r'loc\("([^"]+)"(?!:)', str(argument.location))
    return _to_dotted(quoted[1]) if quoted else f"arg{argument.arg_number}"


def _to_value(leaf: Any) -> Any:
    """As JAX takes it: 64-bit types narrowed unless they are enabled, and a key as its numbers."""
    if isinstance(leaf, np.ndarray | np.generic):
        return np.asarray(leaf, jax.dtypes.canonicalize_dtype(leaf.dtype))
    if isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        return jax.random.key_data(leaf)
    return leaf


def _paths(tree: Any) -> list[str]:
    return [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(tree)]


def _numbered(lowered: Any) -> Any:
    """The function's `(args, kwargs)`, with a number for each array."""
    return lowered.in_tree.unflatten(range(lowered.in_tree.num_leaves))


def _compile_args(lowered: Any) -> Mapping[str, Any]:
    """No public interface says which arguments JAX left out, or what it called them."""
    return getattr(getattr(lowered, "_lowering", None), "compile_args", {})


def _find_used(lowered: Any, argument_count: int) -> Sequence[int]:
    used: Sequence[int] = range(lowered.in_tree.num_leaves)
    if argument_count != len(used):
        used = sorted(_compile_args(lowered).get("kept_var_idx", used))
    if argument_count != len(used):
        raise ValueError("JAX left out unused arguments: lower jax.jit(f, keep_unused=True)")
    return used


def _name_leaves(lowered: Any, used: Mapping[int, str]) -> list[str]:
    """Adds the names of those that JAX left out."""
    info = getattr(_compile_args(lowered).get("all_args_info"), "debug_info", None)
    names = dict(enumerate(map(_to_dotted, getattr(info, "arg_names", None) or ()))) | dict(used)
    return [names.get(index, "") for index in range(lowered.in_tree.num_leaves)]


def _convention(lowered: Any, used: Sequence[int], names: Sequence[str]) -> Convention:
    expected = _paths(_numbered(lowered))

    def flatten(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        leaves = [_to_value(leaf) for leaf in jax.tree.leaves((args, kwargs))]
        if len(leaves) != len(expected):  # Some have been placed.
            return leaves
        is_flat = not kwargs and jax.tree_util.all_leaves(args)
        for path, wanted in zip(_paths((args, kwargs)), expected, strict=True):
            if path != wanted and not is_flat:
                raise TypeError(f"the function was lowered for (args, kwargs){wanted}, not {path}")
        return leaves

    unused = {index: names[index] for index in set(range(len(names))).difference(used)}
    return Convention(flatten, lowered.out_tree.unflatten, unused=unused)


def from_module(module: Any, name: str) -> Source:
    """Changes `module`, which is StableHLO in the current context."""
    symbols = ir.SymbolTable(module.operation)
    if "main" not in symbols or not symbols["main"].regions[0].blocks:
        raise Error(f"{name} defines no function @main")
    arguments = symbols["main"].regions[0].blocks[0].arguments
    names = [_name(argument) for argument in arguments]
    return Source(stablehlo.lower(module).encode(), name, names)


def _call_as_flax(model: Any, call: Callable[..., Any]) -> Any:
    """Flax takes its modules apart and updates them, around what it takes for XLA's program."""
    return dataclasses.replace(model, lowered=SimpleNamespace(compile=lambda *_: call)).compile()


def _name_as_flax(lowered: Any, names: Sequence[str]) -> list[str]:
    """JAX sees a module as a list. This makes `model.up.kernel` of `model.states.0.1`."""
    nnx = sys.modules["flax.nnx"]
    modules = nnx.from_tree(
        _numbered(lowered),
        merge_fn=lambda context, _path, _prefix, each: context.unflatten(
            each.graphdef, *each.states
        ),
    )
    renamed = dict(enumerate(names))
    for path, node in nnx.iter_graph(modules):
        numbers = jax.tree.leaves(node) if isinstance(node, nnx.Variable) else []
        if len(numbers) == 1 and numbers[0] in renamed:
            parameter = renamed[numbers[0]].partition(".")[0]
            renamed[numbers[0]] = ".".join(map(str, [parameter, *path[2:]]))
    return list(renamed.values())


def export(model: Any) -> Source:
    """Takes what JAX has lowered, or Flax's wrapper around that."""
    lowered = getattr(model, "lowered", model)
    with mlir.make_ir_context():
        # A copy, so that JAX can still compile its own.
        source = from_module(ir.Module.parse(lowered.as_text(debug_info=True)), "<jax>")
    used = _find_used(lowered, len(source.argument_names))
    leaves = _name_leaves(lowered, dict(zip(used, source.argument_names, strict=True)))
    if lowered is not model:
        leaves = _name_as_flax(lowered, leaves)
    names, convention = [leaves[index] for index in used], _convention(lowered, used, leaves)
    if lowered is not model:
        convention = dataclasses.replace(convention, adapt=partial(_call_as_flax, model))
    return dataclasses.replace(source, argument_names=names, convention=convention)
