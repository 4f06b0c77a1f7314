"""JAX's lowered functions, through jaxlib's own conversion to linalg."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir
from jaxlib.mlir import ir, passmanager
from jaxlib.mlir.dialects import stablehlo

from ._native import Error
from ._program import Convention
from ._source import Source

_TO_LINALG = (
    "builtin.module(func.func(chlo-legalize-to-stablehlo),"
    "stablehlo-legalize-to-linalg{enable-primitive-ops=true},canonicalize,cse)"
)


def _name(argument: Any) -> str:
    """`params['layers'][0]` becomes `params.layers.0`."""
    quoted = re.match(r'loc\("([^"]+)"', str(argument.location))
    name = quoted[1] if quoted else f"arg{argument.arg_number}"
    return re.sub(r"\['?(.*?)'?\]", r".\1", name)


def _to_signless(given: Any) -> Any:
    return ir.RankedTensorType.get(
        given.shape, ir.IntegerType.get_signless(given.element_type.width)
    )


def _mend(op: Any) -> None:
    """The conversion makes invalid IR of empty slices, and of some ops on unsigned integers."""
    given = op.result.type
    if op.name == "stablehlo.slice":
        if 0 not in given.shape:
            return
        value = stablehlo.constant(ir.Attribute.parse(f"dense<> : {given}"))
    elif str(given.element_type).startswith("ui"):
        operands = [stablehlo.bitcast_convert(_to_signless(x.type), x) for x in op.operands]
        attributes = {name: op.attributes[name] for name in op.attributes}
        signless = ir.Operation.create(op.name, [_to_signless(given)], operands, attributes)
        value = stablehlo.bitcast_convert(given, signless.result)
    else:
        return
    op.result.replace_all_uses_with(value)
    op.erase()


def _avoid_faults(module: Any) -> None:
    suspects = []

    def note(op: Any) -> Any:
        if op.name.removeprefix("stablehlo.") in ("broadcast_in_dim", "iota", "slice", "transpose"):
            suspects.append(op)
        return ir.WalkResult.ADVANCE

    module.operation.walk(note)
    for op in suspects:
        with ir.InsertionPoint(op), op.location:
            _mend(op)


def _to_value(leaf: Any) -> Any:
    """As JAX takes it: 64-bit types narrowed unless they are enabled, and a key as its numbers."""
    if isinstance(leaf, np.ndarray | np.generic):
        return np.asarray(leaf, jax.dtypes.canonicalize_dtype(leaf.dtype))
    if isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        return jax.random.key_data(leaf)
    return leaf


def _paths(tree: Any) -> list[str]:
    return [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(tree)]


def _convention(lowered: Any, argument_count: int) -> Convention:
    expected = _paths(lowered.in_tree.unflatten(range(lowered.in_tree.num_leaves)))
    used: Sequence[int] = range(len(expected))
    if argument_count != len(expected):
        # No public interface says which arguments JAX left out.
        options = getattr(getattr(lowered, "_lowering", None), "compile_args", {})
        used = sorted(options.get("kept_var_idx", used))
    if argument_count != len(used):
        raise ValueError("JAX left out unused arguments: lower jax.jit(f, keep_unused=True)")

    def flatten(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        leaves = [_to_value(leaf) for leaf in jax.tree.leaves((args, kwargs))]
        if len(leaves) != len(expected):  # Some have been placed.
            return leaves
        is_flat = not kwargs and jax.tree_util.all_leaves(args)
        for path, wanted in zip(_paths((args, kwargs)), expected, strict=True):
            if path != wanted and not is_flat:
                raise TypeError(f"the function was lowered for (args, kwargs){wanted}, not {path}")
        return [leaves[index] for index in used]

    return Convention(flatten, lowered.out_tree.unflatten)


def export(lowered: Any) -> Source:
    stablehlo.register_stablehlo_passes()
    with mlir.make_ir_context():
        # A copy, so that JAX can still compile its own.
        module = ir.Module.parse(lowered.as_text(debug_info=True))
        main = ir.SymbolTable(module.operation)["main"]
        names = [_name(argument) for argument in main.regions[0].blocks[0].arguments]
        _avoid_faults(module)
        try:
            passmanager.PassManager.parse(_TO_LINALG).run(module.operation)
        except ir.MLIRError as error:
            raise Error(f"jaxlib cannot lower this function to linalg: {error}") from None
        text = module.operation.get_asm(print_generic_op_form=True, enable_debug_info=True)
    return Source(text.encode(), "<jax>", names, convention=_convention(lowered, len(names)))
