"""A library that the first rank compiles and all load, and its launches on this rank's pieces."""

import ctypes as c
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .. import _compiler, _native
from .._kernels import BoundKernels
from .._native import Error, ask, call
from .._ranks import Handle, Tensor, load_library
from .._report import Report
from . import devices
from .group import Group, Workspace

# What a rank tells the others that it lacks.
_LIBRARY, _LAUNCH, _COPIES = 1, 2, 4
_MOST_IDLE_LAUNCHES = 8


def ask_first_rank(group: Group, request: _compiler.Request) -> _compiler.Answer:
    packed = group.from_first(lambda: _compiler.ask_cached(request).pack())
    return _compiler.Answer.unpack(packed)


def key_of(*parts: object) -> int:
    """The same in every process, unlike `hash`."""
    return zlib.crc32(ascii(parts).encode())


class Launch:
    """The library's entry at fixed sizes."""

    def __init__(self, library: "Executable", sizes: tuple[int, ...]) -> None:
        self.sizes, self._group, self._kernels = sizes, library.group, library.kernels
        self._shapes = library.static_shapes
        where = self._group.context, library.handle, 0, (c.c_int64 * len(sizes))(*sizes), len(sizes)
        self._handle = self._group.together(lambda: Handle("call", "create", *where))
        call("call_tally_collectives", self._handle)
        self._here = self._handle, self._group.rank
        self._workspace_size = ask(c.c_int64(), "call_workspace_size", *self._here).value

    def shapes(self, tensor: Tensor) -> tuple[Sequence[int], Sequence[int]]:
        """That of the whole, and that of this rank's piece."""
        if known := self._shapes.get(tensor):
            return known
        info = _native.PieceInfo()
        ask(info, "call_describe_piece", *self._here, tensor.role, tensor.index)
        count = len(tensor.shape)
        found = tuple(info.global_shape[:count]), tuple(info.shape[:count])
        if _native.DYNAMIC not in tensor.shape:
            self._shapes[tensor] = found
        return found

    def take_workspace(self) -> Workspace:
        workspace = Workspace(self._group, self._workspace_size)
        call("call_set_workspace", *self._here, workspace.address, self._workspace_size)
        return workspace

    def run(self, part: str, arguments: Sequence[int], results: Sequence[int]) -> None:
        """`part` is the runtime's function, such as `resume`. The rest are addresses."""
        group = self._group
        for role, addresses in enumerate((arguments, results)):
            call("call_set_buffers", *self._here, role, (c.c_void_p * len(addresses))(*addresses))
        if group.is_on_gpus:
            self._report_earlier_failure()
            call("call_set_stream", *self._here, c.c_void_p(devices.current_stream(group.device)))
            group.running = self._handle
        with self._kernels.running(ranks=1):
            group.together(lambda: call(f"call_{part}", self._handle))

    def _report_earlier_failure(self) -> None:
        """As in PyTorch, the host runs ahead of a GPU, and so hears of a failed assertion late."""
        earlier, self._group.running = self._group.running, None
        if earlier:
            self._group.together(lambda: ask(c.c_int64(), "call_poll", earlier))


class Executable:
    """`key` tells it from what other ranks might be running in its place."""

    def __init__(
        self, group: Group, request: _compiler.Request, key: int, kernels: Mapping[str, Any]
    ) -> None:
        self.group, self._request, self._key = group, request, key
        self.kernels = BoundKernels(kernels)
        self.report: Report | None = None
        self.static_shapes: dict[Tensor, tuple[Sequence[int], Sequence[int]]] = {}
        self._idle: dict[tuple[int, ...], Launch] = {}

    def _load(self) -> None:
        answer = ask_first_rank(self.group, self._request)
        if self.group.rank == 0:
            answer.warn()
        self.handle = load_library(answer.output)
        self.kernels.bind(self.handle)
        counts = ask(_native.EntryInfo(), "entry_describe", self.handle, 0)
        self.arguments, self.results = (
            [Tensor(self.handle, 0, role, index) for index in range(count)]
            for role, count in enumerate([counts.argument_count, counts.result_count])
        )
        # The arguments that give a call its sizes, and where. None stands for a scalar's value.
        self._sized = [
            (each.index, None if each.is_size else dim)
            for each in self.arguments
            for dim, size in enumerate([_native.DYNAMIC] if each.is_size else each.shape)
            if size == _native.DYNAMIC
        ]
        self.report = answer.report
        self._idle.clear()

    def start(
        self,
        wholes: Sequence[Any],
        symbols: tuple[int, ...] = (),
        checksums: Sequence[tuple[str, int]] = (),
        seed: int = 0,
        renew_copies: tuple[bool, Callable[[], None]] | None = None,
    ) -> tuple[Launch, int]:
        """Meets the other ranks. Gives a launch, to be handed back, and the first rank's seed.

        Args:
          wholes: For each argument, an integer or its whole shape.
          symbols: The values of all that is dynamic about them.
          checksums: Of each named input that must be the same on all ranks.
          renew_copies: Whether this rank needs that done, and how all do it if one does.
        """
        launch = self._idle.pop(self._sizes(wholes), None) if self.report else None
        lacks = (0 if self.report else _LIBRARY) | (0 if launch else _LAUNCH)
        lacks |= _COPIES if renew_copies and renew_copies[0] else 0
        checksum = hash(tuple(number for _, number in checksums))
        all_lacks, all_checksums, seeds = self.group.meet(
            "runs a graph", hash((self._key, symbols)), lacks, checksum, seed
        )
        if len(set(all_checksums)) > 1:
            self._blame(checksums)
        for each in all_lacks:
            lacks |= each
        if lacks & _LIBRARY:
            self._load()
        if renew_copies and lacks & _COPIES:
            renew_copies[1]()
        if not launch or lacks & (_LIBRARY | _LAUNCH):
            launch = Launch(self, self._sizes(wholes))
        return launch, seeds[0]

    def hand_back(self, launch: Launch) -> None:
        self._idle[launch.sizes] = launch
        if len(self._idle) > _MOST_IDLE_LAUNCHES:
            del self._idle[next(iter(self._idle))]

    def _sizes(self, wholes: Sequence[Any]) -> tuple[int, ...]:
        return tuple([wholes[i] if dim is None else wholes[i][dim] for i, dim in self._sized])

    def _blame(self, checksums: Sequence[tuple[str, int]]) -> None:
        for name, checksum in checksums:
            (seen,) = self.group.meet("runs a graph", self._key, checksum)
            for member, other in zip(self.group.members, seen, strict=True):
                if other != seen[0]:
                    raise Error(
                        f"{name} differs between ranks {self.group.members[0]} and {member}, but a "
                        "plain tensor is the whole input, and must be the same on all. To give each "
                        "rank its own rows, pass DTensor.from_local(rows, mesh, [Shard(0), ...]), "
                        "with shape= and stride= if their numbers of rows differ"
                    )
