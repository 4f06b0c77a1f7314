"""Turns a program that JAX or PyTorch saved into MLIR that strew's tools read with no framework.

FILE is StableHLO as text, as bytecode, as a portable artifact or as jax.export serializes it; or a
.pt2 from torch.export.save. The weights of a .pt2 go beside the output, to NAME.weights.safetensors.
"""

import argparse
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from . import _files
from ._arrays import Array, to_array
from ._compile import print_imported
from ._native import Error
from ._source import Source


def _read_stablehlo(data: bytes, path: Path) -> Source:
    from ._jax import saved

    return saved.read(data, path)


def _read_pt2(path: Path) -> Source:
    from ._torch import exported

    return exported.read(path)


def _split_state(source: Source) -> tuple[dict[str, Array], dict[str, Array]]:
    """What the program keeps as constants, and its weights."""
    owner = source.convention.owner
    if not owner:
        return {}, {}
    constants = {name: to_array(each) for name, each in owner.find_constants(owner.names).items()}
    held = owner.values(owner.names) if owner.has_values() else {}
    return constants, {name: to_array(each) for name, each in held.items() if name not in constants}


def _convert(path: Path, output: Path) -> None:
    _files.check_output(output, ".mlir", [path])
    with path.open("rb") as file:
        start = file.read(4)
        is_archive = start == b"PK\3\4"
        data = b"" if is_archive else start + file.read()
    if not start:
        raise Error(f"{path} is empty")
    try:
        source = _read_pt2(path) if is_archive else _read_stablehlo(data, path)
    except ModuleNotFoundError as error:
        raise Error(f"reading {path} needs the package {error.name}") from None

    constants, arrays = _split_state(source)
    files: dict[Path, _files.Contents] = {}
    weights = output.with_suffix(".weights.safetensors")
    if arrays:
        if output.exists() and not output.is_file():
            raise Error(f"the weights go beside the output, so {output} must be a file")
        _files.check_output(weights, ".safetensors", [path, output])
        files[weights] = _files.as_safetensors(arrays)
    _files.write_all(files | {output: [print_imported(source, constants)]})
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
