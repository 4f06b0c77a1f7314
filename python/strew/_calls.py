"""An entry at fixed sizes on a context's ranks."""

import ctypes as c
import threading
from collections.abc import Sequence

from . import _dlpack, _native
from ._dlpack import OnGpu
from ._native import ask, call
from ._ranks import Context, Handle, Memory, Tensor
from ._stored import Layout, Stored, address_of


class Call:
    """With its workspace."""

    def __init__(self, context: Context, program: Handle, entry: int, sizes: Sequence[int]) -> None:
        self.sizes, self._context, self._ranks = sizes, context, range(context.rank_count)
        listed = (c.c_int64 * len(sizes))(*sizes)
        self.handle = Handle("call", "create", context.handle, program, entry, listed, len(sizes))
        call("call_tally_collectives", self.handle)
        self.is_cancelled = False
        self._described: dict[Tensor, tuple[tuple[int, ...], list[Layout]]] = {}
        self._rooms: dict[Tensor, Stored] = {}
        self._workspaces = []
        for rank in self._ranks:
            size = ask(c.c_int64(), "call_workspace_size", self.handle, rank).value
            self._workspaces.append(Memory(context.handle, rank, size))
            call("call_set_workspace", self.handle, rank, self._workspaces[-1], size)

    def describe(self, tensor: Tensor) -> tuple[tuple[int, ...], list[Layout]]:
        """Its whole shape, and how each rank holds it."""
        if tensor not in self._described:
            where = tensor.role, tensor.index
            infos = [
                ask(_native.PieceInfo(), "call_describe_piece", self.handle, rank, *where)
                for rank in self._ranks
            ]
            shape = tuple(infos[0].global_shape[: len(tensor.shape)])
            self._described[tensor] = shape, [Layout.of(info, tensor) for info in infos]
        return self._described[tensor]

    def room_for(self, result: Tensor) -> Stored:
        """The same each time, for what is copied from it, since new pages are slow."""
        if result not in self._rooms:
            self._rooms[result] = Stored(self._context, result, self.describe(result)[0])
        return self._rooms[result]

    def bind(self, tensor: Tensor, stored: Stored) -> None:
        for rank, buffer in enumerate(stored.buffers):
            where = self.handle, rank, tensor.role, tensor.index
            call("call_set_buffer", *where, c.c_void_p(address_of(buffer)))
            if isinstance(buffer, OnGpu):
                call("call_set_stream", self.handle, rank, c.c_void_p(_dlpack.DEFAULT_STREAM))

    def run(self) -> None:
        call("call_launch", self.handle)
        call("call_wait", self.handle)

    def cancel(self) -> None:
        """For good: it cannot run again."""
        self.is_cancelled = True
        _native.runtime().strew_call_cancel(self.handle)


class Cancellation:
    """Lets another thread stop one run, whether that has started or not."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._is_requested = False
        self._running: Call | None = None

    def request(self) -> None:
        with self._lock:
            self._is_requested = True
            if self._running:
                self._running.cancel()

    def run(self, step: Call) -> None:
        with self._lock:
            if self._is_requested:
                raise _native.Error("the call was cancelled")
            self._running = step
        try:
            step.run()
        finally:
            with self._lock:
                self._running = None
