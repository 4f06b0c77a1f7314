"""Output files that appear whole or not at all."""

import contextlib
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from ._arrays import Array

type Contents = Iterable[bytes | memoryview]

# A name that ends so is more likely a slip than the place for something else.
_FORMATS = {".json", ".mlir", ".mlirbc", ".npy", ".npz", ".onnx", ".pt", ".pt2", ".pth", ".py"}
_FORMATS |= {".safetensors", ".so"}
_SAFETENSORS_TYPES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    "complex64": "C64",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
}


def check_output(path: Path, suffix: str, others: Sequence[Path] = ()) -> None:
    """Refuses one of the `others` by whatever links, and a name that says another format."""
    for other in others:
        is_link = path.is_file() and other.is_file() and path.samefile(other)
        if is_link or os.path.realpath(path) == os.path.realpath(other):
            raise ValueError(f"cannot write {path}: it would replace {other}")
    if path.suffix.lower() in _FORMATS - {suffix}:
        raise ValueError(f"cannot write {path}: use a name that ends in {suffix}")


def write_all(files: Mapping[Path, Contents]) -> None:
    """Replaces no file unless it can write all of them. A device or a pipe is written in place."""
    destinations: dict[Path, Path] = {}
    try:
        for path, contents in files.items():
            with _blamed_on(path):
                if path.exists() and not path.is_file():
                    with path.open("wb") as device:
                        device.writelines(contents)
                    continue
                destination = Path(os.path.realpath(path))
                temporary = destination.with_name(f".strew-{secrets.token_hex(8)}")
                with temporary.open("xb") as file:
                    destinations[temporary] = destination
                    file.writelines(contents)
                    file.flush()
                    os.fsync(file.fileno())
                if destination.exists():
                    shutil.copymode(destination, temporary)
        for temporary, destination in destinations.items():
            with _blamed_on(destination):
                temporary.replace(destination)
    finally:
        for temporary in destinations:
            temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def _blamed_on(path: Path) -> Iterator[None]:
    """An error would name the temporary file, or none."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def as_safetensors(arrays: Mapping[str, Array]) -> Contents:
    # The widest elements come first, so that every array is aligned.
    ordered = sorted(arrays.items(), key=lambda item: -item[1].itemsize)
    fields, end = {}, 0
    for name, array in ordered:
        if array.dtype.name not in _SAFETENSORS_TYPES:
            raise ValueError(f"{name} is {array.dtype}, which a .safetensors file cannot hold")
        fields[name] = {
            "dtype": _SAFETENSORS_TYPES[array.dtype.name],
            "shape": array.shape,
            "data_offsets": [end, end + array.nbytes],
        }
        end += array.nbytes
    header = json.dumps(fields).encode()
    header += b" " * (-len(header) % 8)
    yield len(header).to_bytes(8, "little") + header
    for _, array in ordered:
        yield array.ravel().view(np.uint8).data
