"""Turns a program that JAX or PyTorch saved into MLIR that strew's tools read with no framework.

FILE is StableHLO as text, as bytecode, as a portable artifact or as jax.export serializes it; or a
.pt2 from torch.export.save. The weights of a .pt2 go beside the output, to NAME.weights.safetensors.
"""

import argparse
import struct
import sys
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path

from . import _files
from ._arrays import to_array
from ._compile import print_imported
from ._native import Error
from ._source import Source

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


def _read_stablehlo(data: bytes, path: Path) -> Source:
    from jax.interpreters import mlir
    from jaxlib.mlir import ir
    from jaxlib.mlir.dialects import stablehlo

    from . import _jax

    if not data.startswith(_BYTECODE):
        data = _unwrap_exported(data)
    with mlir.make_ir_context() as context:
        try:
            if not data.startswith(_BYTECODE):
                is_wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))
                module = ir.Module.parse(data.decode("utf-16" if is_wide else "utf-8-sig"))
            elif b"StableHLO" in data[:16]:
                module = stablehlo.deserialize_portable_artifact(context, data)
            else:
                module = ir.Module.parse(data)
        except (ir.MLIRError, ValueError) as error:
            raise Error(
                f"{path} is neither StableHLO that JAX can read nor a .pt2: {error}"
            ) from None
        return _jax.from_module(module, str(path))


def _read_pt2(path: Path) -> Source:
    import torch

    from . import _torch_exported

    try:
        with path.open("rb") as file:
            exported = torch.export.load(file)
    except Exception as error:  # What it raises depends on which part of the archive is wrong.
        raise Error(f"{path} is not what torch.export.save writes: {error}") from None
    source = _torch_exported.export(exported, {})
    source.refuse_kernels("the tools")
    return source


def _convert(path: Path, output: Path) -> None:
    _files.check_output(output, ".mlir", [path])
    with path.open("rb") as file:
        start = file.read(4)
        is_archive = start == b"PK\3\4"
        data = b"" if is_archive else start + file.read()
    if not start:
        raise Error(f"{path} is empty")
    if is_archive and not zipfile.is_zipfile(path):
        raise Error(f"{path} is a damaged archive")
    try:
        source = _read_pt2(path) if is_archive else _read_stablehlo(data, path)
    except ModuleNotFoundError as error:
        raise Error(f"reading {path} needs the package {error.name}") from None

    files: dict[Path, _files.Contents] = {}
    owner, weights = source.convention.owner, output.with_suffix(".weights.safetensors")
    if owner and owner.names and owner.has_values():
        if output.exists() and not output.is_file():
            raise Error(f"the weights go beside the output, so {output} must be a file")
        _files.check_output(weights, ".safetensors", [path, output])
        arrays = {name: to_array(value) for name, value in owner.values(owner.names).items()}
        files[weights] = _files.as_safetensors(arrays)
    _files.write_all(files | {output: [print_imported(source)]})
    if files:
        print(f"note: the weights are in {weights}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("strew-convert", description=__doc__)
    parser.add_argument("file", metavar="FILE", type=Path)
    parser.add_argument("-o", "--output", metavar="NAME.mlir", type=Path, required=True)
    options = parser.parse_args(arguments)
    try:
        with warnings.catch_warnings():
            # These are about the frameworks' own code.
            warnings.filterwarnings("ignore", module="torch")
            warnings.simplefilter("ignore", FutureWarning)
            _convert(options.file, options.output)
    except OSError as error:
        print(f"error: {error.filename}: {error.strerror}", file=sys.stderr)
        return 1
    except (Error, TypeError, ValueError) as error:
        text = str(error)
        print(text if "error: " in text.partition("\n")[0] else f"error: {text}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
