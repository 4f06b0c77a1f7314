"""Lowers StableHLO with jaxlib's conversion to linalg, but for the ops that strew imports itself."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxlib.mlir import ir, passmanager
from jaxlib.mlir.dialects import stablehlo

from .._native import Error

_TO_CORE_OPS = (
    "func.func(chlo-legalize-to-stablehlo,stablehlo-legalize-composite-to-call,"
    "stablehlo-complex-math-expander,stablehlo-legalize-deprecated-ops{fail-on-unused=false}),"
    "symbol-dce,cse"
)
_TO_LINALG = "stablehlo-legalize-to-linalg{enable-primitive-ops=true}"
# No pass knows an op whose name starts so. The conversion crashes on one that has no dialect.
_HIDDEN = "builtin.hidden."


def _is_integer(value: Any) -> bool:
    return isinstance(value.type.element_type, ir.IntegerType)


def _has_calls(op: Any) -> bool:
    return any(step.operation.name == "func.call" for step in op.regions[0].blocks[0])


# When strew imports an op that jaxlib has a lowering for, and what is wrong with that.
_TAKEN: dict[str, Callable[[Any], bool]] = {
    # It does not saturate.
    "stablehlo.convert": lambda op: _is_integer(op.result) and not _is_integer(op.operands[0]),
    # They extend unsigned numbers as signed ones.
    "stablehlo.dot_general": lambda op: any(map(_is_integer, op.operands)),
    "stablehlo.convolution": lambda _: True,
    # It needs a dimension to reduce, and a body that calls nothing.
    "stablehlo.reduce": lambda op: len(op.attributes["dimensions"]) == 0 or _has_calls(op),
    # A scan takes quadratic time.
    "stablehlo.reduce_window": lambda _: True,
    # It breaks ties otherwise, and needs windows that do not overlap.
    "stablehlo.select_and_scatter": lambda _: True,
    # They look up even the dimensions that they span, which ranks then cannot divide.
    "stablehlo.dynamic_slice": lambda _: True,
    "stablehlo.dynamic_update_slice": lambda _: True,
    "stablehlo.gather": lambda _: True,
}


def _find(module: Any, is_wanted: Callable[[Any], bool]) -> list[Any]:
    found = []

    def note(op: Any) -> Any:
        if is_wanted(op):
            found.append(op)
        return ir.WalkResult.ADVANCE

    module.operation.walk(note)
    return found


def _attributes(op: Any) -> dict[str, Any]:
    return {name: op.attributes[name] for name in op.attributes}


def _replace(op: Any, name: str, attributes: dict[str, Any]) -> None:
    types, operands = [result.type for result in op.results], list(op.operands)
    with ir.InsertionPoint(op), op.location:
        new = ir.Operation.create(name, types, operands, attributes, regions=len(op.regions))
    for source, target in zip(op.regions, new.regions, strict=True):
        for block in list(source.blocks):
            block.append_to(target)
    for result, value in zip(op.results, new.results, strict=True):
        result.replace_all_uses_with(value)
    op.erase()


def _is_top_k(op: Any) -> bool:
    """jaxlib would sort everything. In a saved file, it is a composite."""
    name = op.attributes["name"].value if op.name == "stablehlo.composite" else op.name
    return bool(name == "chlo.top_k")


def _to_signless(given: Any) -> Any:
    return ir.RankedTensorType.get(
        given.shape, ir.IntegerType.get_signless(given.element_type.width)
    )


def _needs_mending(op: Any) -> bool:
    """The conversion makes invalid IR of empty slices, and of some ops on unsigned integers."""
    if op.name == "stablehlo.slice":
        return 0 in op.result.type.shape
    moves = op.name in ("stablehlo.broadcast_in_dim", "stablehlo.iota", "stablehlo.transpose")
    return moves and _is_integer(op.result) and op.result.type.element_type.is_unsigned


def _mend(op: Any) -> None:
    given = op.result.type
    with ir.InsertionPoint(op), op.location:
        if op.name == "stablehlo.slice":
            # jaxlib's Python cannot make a constant of complex numbers.
            real = ir.RankedTensorType.get(given.shape, ir.F32Type.get())
            empty = stablehlo.constant(ir.Attribute.parse(f"dense<> : {real}"))
            value = stablehlo.convert(given, empty)
        else:
            operands = [stablehlo.bitcast_convert(_to_signless(x.type), x) for x in op.operands]
            signless = ir.Operation.create(
                op.name, [_to_signless(given)], operands, _attributes(op)
            )
            value = stablehlo.bitcast_convert(given, signless.result)
    op.result.replace_all_uses_with(value)
    op.erase()


def _run(module: Any, passes: str) -> None:
    manager = passmanager.PassManager.parse(f"builtin.module({passes})")
    manager.enable_verifier(False)  # It would refuse the hidden ops.
    manager.run(module.operation)


def _pack_booleans(constant: re.Match[str]) -> str:
    """jaxlib's MLIR prints a byte for each, and strew's reads a bit."""
    data = np.frombuffer(bytes.fromhex(constant[1]), np.uint8)
    if data.size == math.prod(map(int, constant[2].split("x")[:-1])):
        data = np.packbits(data, bitorder="little")
    return f'dense<"0x{data.tobytes().hex()}"> : tensor<{constant[2]}i1>'


def _convert(module: Any) -> None:
    for op in _find(module, _is_top_k):
        k = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), op.results[0].type.shape[-1])
        _replace(op, _HIDDEN + "chlo.top_k", {"k": k})
    _run(module, _TO_CORE_OPS)
    for op in _find(module, lambda op: _needs_mending(op) or op.name in _TAKEN):
        if op.name not in _TAKEN:
            _mend(op)
        elif _TAKEN[op.name](op):
            _replace(op, _HIDDEN + op.name, _attributes(op))
    _run(module, _TO_LINALG)
    for op in _find(module, lambda op: op.name.startswith(_HIDDEN)):
        _replace(op, op.name.removeprefix(_HIDDEN), _attributes(op))
    module.operation.verify()
    _run(module, "canonicalize,cse")


def lower(module: Any) -> str:
    """Changes `module`, whose context must be the current one, and gives the text for strew."""
    stablehlo.register_stablehlo_passes()
    module.context.allow_unregistered_dialects = True
    try:
        _convert(module)
    except ir.MLIRError as error:
        raise Error(f"jaxlib cannot lower this function to linalg: {error}") from None
    text: str = module.operation.get_asm(print_generic_op_form=True, enable_debug_info=True)
    return re.sub(r'dense<"0x(\w+)"> : tensor<((?:\d+x)+)i1>', _pack_booleans, text)
