"""Fills a parallelized model from safetensors files, of which each rank reads only its parts."""

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors
import torch
from torch.distributed.tensor import DTensor
from torch.distributed.tensor._utils import compute_local_shape_and_global_offset

from .._placements import suggest
from . import buffers, devices, layouts
from .module import parameters_of
from .renamed import as_model_has_them


def _find_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    index, single = path / "model.safetensors.index.json", path / "model.safetensors"
    if index.exists():
        return sorted(
            {path / name for name in json.loads(index.read_bytes())["weight_map"].values()}
        )
    if files := [single] if single.exists() else sorted(path.glob("*.safetensors")):
        return files
    raise FileNotFoundError(f"{path} has no .safetensors file")


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[dict[str, Any]]:
    """The stored tensors by name. Each reads only what it is indexed with."""
    with contextlib.ExitStack() as stack:
        stored = {}
        for file in _find_files(path):
            try:
                opened = stack.enter_context(safetensors.safe_open(file, "pt"))
            except safetensors.SafetensorError as error:
                raise ValueError(f"{file} is no safetensors file, or is damaged: {error}") from None
            for name in opened.keys():  # noqa: SIM118, since it is no dictionary.
                if name in stored:
                    raise ValueError(f"{name} is in {file} and in another file beside it")
                stored[name] = opened.get_slice(name)
        yield stored


def _look_up(names: Sequence[str], prefix: str, stored: Mapping[str, Any]) -> Any:
    """A checkpoint of transformers may be of the base model, or of one with a head."""
    others = [each.removeprefix(f"{prefix}.") for each in names] + [f"{prefix}.{n}" for n in names]
    return next((stored[name] for name in (*names, *others) if name in stored), None)


def _read(source: Any, like: Any, device: Any) -> Any:
    if not isinstance(like, DTensor):
        return source[...].to(device, like.dtype, copy=True)
    where = like.device_mesh, like.placements
    shape, starts = compute_local_shape_and_global_offset(like.shape, *where)
    piece = torch.empty(shape, dtype=like.dtype, device=device)
    if piece.numel():
        box = tuple(slice(at, at + size) for at, size in zip(starts, shape, strict=True))
        piece.copy_(source[box or ...])
    return torch.nn.Parameter(layouts.to_dtensor(piece, *where, like.shape), like.requires_grad)


def load_weights(model: Any, path: Path) -> None:
    parameters = parameters_of(model)
    device, saved = devices.current(parameters.mesh.device_type), model.state_dict().keys()
    tensors, names = parameters.tensors(), dict[int, list[str]]()
    for name, tensor in tensors.items():
        names.setdefault(id(tensor), []).append(name)
    with _opened(path) as stored, torch.no_grad():
        if any(name not in stored for name in saved):
            stored.update(as_model_has_them(model, stored) | stored)
        # Everything is checked before the model changes.
        sources, lacking = dict[str, Any](), dict[str, Any]()
        for tied in names.values():
            name, tensor = tied[0], tensors[tied[0]]
            source = _look_up(tied, getattr(model, "base_model_prefix", ""), stored)
            if name not in saved:
                lacking |= {name: tensor} if tensor.is_meta else {}
            elif source is None:
                raise ValueError(f"{path} has no tensor {name}{suggest(name, stored)}")
            elif source.get_shape() != list(tensor.shape):
                shapes = f"{source.get_shape()} in {path}, but {list(tensor.shape)} in the model"
                raise ValueError(f"{name} is {shapes}")
            else:
                sources[name] = source
        made = buffers.compute(model, lacking, device)
        for name, source in sources.items():
            tensor, read = tensors[name], _read(source, tensors[name], device)
            if tensor.is_meta:
                made[id(tensor)] = read
            else:  # An optimizer may hold it.
                tensor.copy_(read)
        parameters.replace(made)
