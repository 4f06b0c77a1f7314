"""Between DTensor's meshes and placements, and strew's text for them."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta

from .._placements import spell


def axes_of(mesh: Any) -> dict[str, int]:
    """One process by itself has no mesh."""
    if mesh is None:
        return {"axis0": 1}
    names = mesh.mesh_dim_names or [f"axis{dim}" for dim in range(mesh.ndim)]
    return dict(zip(names, mesh.shape, strict=True))


def names_of(mesh: Any) -> list[str]:
    """As MLIR can spell them."""
    return [re.sub(r"^(?=\d)|\W", "_", name) for name in axes_of(mesh)]


def split_axes(sharding: str) -> list[str]:
    """`shard(0, groups = 3), ?` has two."""
    items, depth = [""], 0
    for letter in sharding:
        depth += (letter in "([") - (letter in ")]")
        if letter == "," and not depth:
            items.append("")
        else:
            items[-1] += letter
    return [item.strip() for item in items]


@functools.cache
def to_text(placements: tuple[Any, ...]) -> str:
    return spell(placements, ())


@functools.cache
def to_placements(sharding: str) -> tuple[Any, ...]:
    """The nearest that DTensor has: a shard in groups or units becomes a plain one."""

    def nearest(item: str) -> Any:
        if cut := re.match(r"shard\((\d+)", item):
            return Shard(int(cut[1]))
        combiner = re.match(r"partial\((\w+)", item)
        return Partial(combiner[1].replace("prod", "product")) if combiner else Replicate()

    return tuple(map(nearest, split_axes(sharding)))


def is_known(placement: Any) -> bool:
    """DTensor has kinds that strew lacks, such as a partial mean."""
    if type(placement) is Partial:
        return placement.reduce_op in ("sum", "max", "min", "product")
    return type(placement) in (Shard, Replicate)


def with_known_placements(tensor: Any) -> Any:
    if all(map(is_known, tensor.placements)):
        return tensor
    return tensor.redistribute(
        placements=[each if is_known(each) else Replicate() for each in tensor.placements]
    )


def piece_of(tensor: Any) -> Any:
    """Once it is made, and no collective of DTensor's is writing it."""
    piece = tensor._local_tensor
    if hasattr(piece, "contents"):
        return piece.to_local()
    return piece.wait() if isinstance(piece, AsyncCollectiveTensor) else piece


def without_partials(placements: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(Replicate() if each.is_partial() else each for each in placements)


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides: tuple[int, ...] = torch._prims_common.make_contiguous_strides_for(shape)
    return strides


@functools.lru_cache(maxsize=4096)
def _spec(mesh: Any, placements: tuple[Any, ...], shape: tuple[int, ...], dtype: Any) -> Any:
    return DTensorSpec(mesh, placements, TensorMeta(torch.Size(shape), dense_strides(shape), dtype))


def to_dtensor(piece: Any, mesh: Any, placements: tuple[Any, ...], shape: Sequence[int]) -> Any:
    return DTensor(piece, _spec(mesh, placements, tuple(shape), piece.dtype), requires_grad=False)
