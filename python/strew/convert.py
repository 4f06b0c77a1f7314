"""Turns a program that JAX or PyTorch saved into MLIR that strew's tools read with no framework.

FILE is StableHLO as text, as bytecode, as a portable artifact or as jax.export serializes it; or a
.pt2 from torch.export.save. The weights of a .pt2 go beside the output, to NAME.weights.safetensors.
"""

import argparse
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


def _read_stablehlo(data: bytes, path: Path) -> Source:
    from . import _jax_saved

    return _jax_saved.read(data, path)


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
