"""A pipeline's parameters, which are DTensors on their stage's slice of the mesh."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Replicate

from . import layouts
from .group import group_of
from .held import Contents, Held


def owner_in(sharding: str) -> int | None:
    found = re.search(r"\bon\((\d+)\)", sharding)
    return int(found[1]) if found else None


class Stages:
    """All ranks make it together."""

    def __init__(self, mesh: Any, axis: str) -> None:
        names = list(layouts.axes_of(mesh))
        if axis not in names:
            raise ValueError(f"pipeline={axis!r} is none of the mesh's axes, {', '.join(names)}")
        self.mesh, self.axis = mesh, names.index(axis)
        self.name = layouts.names_of(mesh)[self.axis]
        # A slice keeps the axis, at size 1, so that it has one even if the mesh has no other.
        self._slices = [
            DeviceMesh(mesh.device_type, ranks, mesh_dim_names=tuple(names))
            for ranks in mesh.mesh.split(1, self.axis)
        ]

    def spell(self, sharding: str, on_axis: str) -> str:
        items = layouts.split_axes(sharding)
        items[self.axis] = on_axis
        return ", ".join(items)

    def sharding_of(self, tensor: Any) -> str | None:
        """On the whole mesh, if the tensor is a stage's."""
        if tensor._spec.mesh not in self._slices:
            return None
        owner = self._slices.index(tensor._spec.mesh)
        return self.spell(layouts.to_text(tensor._spec.placements), f"on({owner})")

    def to_dtensor(self, piece: Any, sharding: str, shape: Sequence[int]) -> Any:
        """From the piece that the rank would hold if the axis replicated it."""
        owner, placements = owner_in(sharding), layouts.to_placements(sharding)
        if owner is None:
            return layouts.to_dtensor(piece, self.mesh, placements, shape)
        if owner != self.mesh.get_local_rank(self.axis):
            piece = piece.new_empty(0)
        placements = layouts.without_partials(placements)
        return layouts.to_dtensor(piece, self._slices[owner], placements, shape)

    def to_held(self, piece: Any, owner: int, shape: Sequence[int]) -> Held:
        """A result that is whole on its stage, and that the others get when it is read."""

        def share() -> None:
            group_of(self.mesh).meet("reads a result of a pipeline's stage", hash(tuple(shape)))
            if owner != self.mesh.get_local_rank(self.axis):
                contents.piece = contents.piece.new_empty(shape)
            dist.broadcast(contents.piece, group=self.mesh.get_group(self.axis), group_src=owner)
            contents.make = None

        contents = Contents(piece, self.mesh, (Replicate(),) * self.mesh.ndim, make=share)
        return Held.of(contents, shape)


@torch.no_grad()  # type: ignore[untyped-decorator]
def clip_grad_norm_(
    parameters: Iterable[Any],
    max_norm: float,
    norm_type: float,
    error_if_nonfinite: bool,
    foreach: bool | None,
) -> Any:
    if not norm_type > 0:
        raise ValueError(f"norm_type must be above 0, not {norm_type}")
    gradients = [each.grad for each in parameters if each.grad is not None]
    if not gradients:
        return torch.tensor(0.0)
    pieces = [layouts.piece_of(x) if isinstance(x, DTensor) else x for x in gradients]
    spread = any(isinstance(each, DTensor) for each in gradients)
    counted = [
        piece
        for piece, x in zip(pieces, gradients, strict=True)
        if _is_first_copy(x, spread) and piece.numel()
    ]
    norm = torch.nn.utils.get_total_norm(counted, norm_type, foreach=foreach).to(
        pieces[0].device, torch.float64
    )
    if spread and norm_type == math.inf:
        dist.all_reduce(norm, dist.ReduceOp.MAX)
    elif spread:
        dist.all_reduce(norm.pow_(norm_type))
        norm.pow_(1 / norm_type)
    if error_if_nonfinite and not norm.isfinite():
        raise RuntimeError(f"the gradients' norm is {norm.item()}, so they cannot be clipped")
    scale = (max_norm / (norm + 1e-6)).clamp(max=1)
    for piece in pieces:
        piece.mul_(scale)
    return norm.to(pieces[0].dtype)


def _is_first_copy(gradient: Any, spread: bool) -> bool:
    if not isinstance(gradient, DTensor):
        return not spread or dist.get_rank() == 0
    at = gradient.device_mesh.get_coordinate()
    return at is not None and not any(
        n and x.is_replicate() for n, x in zip(at, gradient.placements, strict=True)
    )
