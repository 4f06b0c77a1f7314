"""StableHLO in the forms in which JAX saves it."""

import struct
from pathlib import Path
from typing import Any

from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from .._native import Error
from .._source import Source
from . import lowered

_BYTECODE = b"ML\xefR"
# Where the table of jax.export's flatbuffer lists the field `mlir_module_serialized`.
_MODULE_FIELD = 30


def _unwrap_exported(data: bytes) -> bytes:
    """The portable artifact in what `jax.export.Exported.serialize` gave, or else `data`.

    JAX's own reader needs the package flatbuffers, and the user's classes for its pytrees.
    """

    def number(code: str, at: int) -> int:
        return int(struct.unpack_from(f"<{code}", data, at)[0])

    try:
        table = number("I", 0)
        field = table + number("H", table - number("i", table) + _MODULE_FIELD)
        vector = field + number("I", field)
        module = data[vector + 4 : vector + 4 + number("I", vector)]
    except struct.error:
        return data
    return module if module.startswith(_BYTECODE) else data


def _parse(data: bytes, path: Path, context: Any) -> Any:
    if not data.startswith(_BYTECODE):
        data = _unwrap_exported(data)
    if data.startswith(_BYTECODE) and b"StableHLO" in data[:16]:
        return stablehlo.deserialize_portable_artifact(context, data)
    if data.startswith(_BYTECODE):
        return ir.Module.parse(data)
    text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    # Then ops that have no source line get their lines in the file.
    if path.is_file() and text.encode() == data:
        return ir.Module.parseFile(str(path))
    return ir.Module.parse(text)


def _fix_platform(main: Any) -> None:
    """A module for several platforms first takes the number of one. All compute the same."""
    attributes = list(main.attributes["arg_attrs"]) if "arg_attrs" in main.attributes else []
    if not attributes or '"_platform_index"' not in str(attributes[0]):
        return
    body = main.regions[0].blocks[0]
    with ir.InsertionPoint.at_block_begin(body), main.location:
        zero = stablehlo.constant(ir.Attribute.parse(f"dense<0> : {body.arguments[0].type}"))
    body.arguments[0].replace_all_uses_with(zero)
    body.erase_argument(0)
    signature = ir.FunctionType.get(main.type.inputs[1:], main.type.results)
    main.attributes["function_type"] = ir.TypeAttr.get(signature)
    main.attributes["arg_attrs"] = ir.ArrayAttr.get(attributes[1:])


def read(data: bytes, path: Path) -> Source:
    with mlir.make_ir_context() as context:
        try:
            module = _parse(data, path, context)
        except (ir.MLIRError, ValueError) as error:
            raise Error(
                f"{path} is neither StableHLO that JAX can read nor a .pt2: {error}"
            ) from None
        symbols = ir.SymbolTable(module.operation)
        if "main" in symbols and symbols["main"].regions[0].blocks:
            if any("?" in str(each) for each in symbols["main"].type.inputs):
                raise Error(f"{path} has symbolic sizes: export it at fixed shapes")
            _fix_platform(symbols["main"])
        # Under the file's own name, errors would quote lines of the lowered text.
        return lowered.from_module(module, f"<{path.name}>")
