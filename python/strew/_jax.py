"""JAX's lowered functions, through jaxlib's own conversion to linalg."""

import re
from typing import Any

import jax
from jax.interpreters import mlir
from jaxlib.mlir import ir, passmanager
from jaxlib.mlir.dialects import stablehlo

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


def export(lowered: Any) -> Source:
    stablehlo.register_stablehlo_passes()
    with mlir.make_ir_context():
        # A copy, so that JAX can still compile its own.
        module = ir.Module.parse(lowered.as_text(debug_info=True))
        main = ir.SymbolTable(module.operation)["main"]
        names = [_name(argument) for argument in main.regions[0].blocks[0].arguments]
        passmanager.PassManager.parse(_TO_LINALG).run(module.operation)
        text = module.operation.get_asm(print_generic_op_form=True, enable_debug_info=True)
    if len(names) != lowered.in_tree.num_leaves:
        raise ValueError("JAX left out unused arguments: lower jax.jit(f, keep_unused=True)")
    convention = Convention(jax.tree.leaves, lowered.out_tree.unflatten)
    return Source(text.encode(), "<jax>", names, convention=convention)
