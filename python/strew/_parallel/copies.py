"""Parameters in shardings that DTensor lacks, for as long as they do not change."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from .. import _aten, _compiler
from .._aten.printer import tensor_type
from .._aten.sizes import Value
from .._placements import Flags
from .._torch.stamps import Stamp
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


class Copies:
    def __init__(
        self, mesh: Any, wanted: Mapping[str, str], find: Callable[[], Mapping[str, Any]]
    ) -> None:
        self._mesh, self._wanted, self._find = mesh, wanted, find
        self._pieces: dict[str, Any] = {}
        self._stamps: list[tuple[int, Stamp]] = []
        self._executables: dict[int, Executable] = {}

    def __getitem__(self, name: str) -> Any:
        return self._pieces[name]

    def _originals(self) -> dict[str, Any]:
        found = self._find().items()
        return {name: x for name, x in found if name in self._wanted and isinstance(x, DTensor)}

    def _stamp(self) -> list[tuple[int, Stamp]]:
        return [(x._version, Stamp(x._local_tensor)) for x in self._originals().values()]

    def are_stale(self) -> bool:
        then, now = ([(n, stamp.marks) for n, stamp in x] for x in (self._stamps, self._stamp()))
        return then != now

    def renew(self) -> None:
        """All ranks do this together."""
        self._pieces, self._stamps = {}, []
        originals, group = self._originals(), group_of(self._mesh)
        numbered = list(enumerate(originals.items()))
        flags = Flags(
            {f"{i}={layouts.to_text(each.placements)}": name for i, (name, each) in numbered},
            {f"{i}={self._wanted[name]}": name for i, (name, _) in numbered},
        )
        request = passing_on(self._mesh, originals, flags)
        key = key_of(request.text, flags)
        executable = self._executables.setdefault(key, Executable(group, request, key, {}))
        launch, _ = executable.start([])
        sources = [to_buffer(each._local_tensor, group) for each in originals.values()]
        pieces = [
            torch.empty(launch.shapes(result)[1], dtype=source.dtype, device=group.device)
            for source, result in zip(sources, executable.results, strict=True)
        ]
        workspace = launch.take_workspace()
        launch.run("launch", *([each.data_ptr() for each in some] for some in (sources, pieces)))
        del workspace
        executable.hand_back(launch)
        self._pieces, self._stamps = dict(zip(originals, pieces, strict=True)), self._stamp()
