"""Redistributes many tensors with one compiled program."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch

from .. import _aten, _compiler
from .._aten.printer import tensor_type
from .._aten.sizes import Value
from .._placements import Flags
from . import layouts
from .executable import Executable, key_of
from .group import group_of
from .run import to_buffer
from .step import base_request, describe_mesh


def passing_on(mesh: Any, tensors: Mapping[str, Any], flags: Flags) -> _compiler.Request:
    """A program that returns its arguments."""
    values = [Value(f"%arg{i}", tensor_type(each)) for i, each in enumerate(tensors.values())]
    graph = _aten.Graph([], values, [], values, {}, [], frozenset())
    text = graph.text(_aten.Marks(describe_mesh(mesh)))
    return dataclasses.replace(
        base_request(group_of(mesh), text), argument_names=list(tensors), flags=flags
    )


class Mover:
    def __init__(self, mesh: Any, hardware: str) -> None:
        self._mesh, self._hardware = mesh, hardware
        self._executables: dict[int, Executable] = {}

    def __call__(self, tensors: Mapping[str, Any], wanted: Mapping[str, str]) -> list[Any]:
        """This rank's piece of each DTensor, in the sharding for its name. All ranks call this."""
        group, numbered = group_of(self._mesh), list(enumerate(tensors.items()))
        flags = Flags(
            {f"{i}={layouts.to_text(each.placements)}": name for i, (name, each) in numbered},
            {f"{i}={wanted[name]}": name for i, (name, _) in numbered},
        )
        key = key_of([(each.shape, each.dtype) for each in tensors.values()], flags)
        if key not in self._executables:
            request = passing_on(self._mesh, tensors, flags)
            request = dataclasses.replace(request, hardware=self._hardware)
            self._executables[key] = Executable(group, request, key, {})
        executable = self._executables[key]
        launch, _ = executable.start([])
        sources = [to_buffer(each._local_tensor, group) for each in tensors.values()]
        pieces = [
            torch.empty(launch.shapes(result)[1], dtype=source.dtype, device=group.device)
            for source, result in zip(sources, executable.results, strict=True)
        ]
        workspace = launch.take_workspace()
        launch.run("launch", *([each.data_ptr() for each in some] for some in (sources, pieces)))
        del workspace
        executable.hand_back(launch)
        return pieces
