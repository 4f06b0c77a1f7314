"""A context, the memory of its ranks, and calls that use them."""

import ctypes as c
import os
import tempfile
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _arrays, _native
from ._arrays import Array
from ._native import ask, call


class Handle:
    """An object of the runtime, which is destroyed with this."""

    def __init__(self, kind: str, maker: str, *arguments: object) -> None:
        self._as_parameter_ = ask(c.c_void_p(), f"{kind}_{maker}", *arguments)
        destroy = getattr(_native.runtime(), f"strew_{kind}_destroy")
        _native.release_with(self, destroy, self._as_parameter_)


def load_library(library: bytes) -> Handle:
    with tempfile.NamedTemporaryFile(prefix="strew-", suffix=".so") as file:
        file.write(library)
        file.flush()
        return Handle("program", "load", os.fsencode(file.name))


class Memory:
    """One rank's buffer. It keeps the context alive."""

    def __init__(self, context: Handle, rank: int, size: int) -> None:
        self._as_parameter_ = ask(c.c_void_p(), "memory_allocate", context, rank, size)
        free = _native.runtime().strew_memory_free
        _native.release_with(self, free, context, c.c_int64(rank), self._as_parameter_)
        self.size = size

    def as_bytes(self) -> Array:
        """A CPU rank's buffer as an array, which keeps it alive."""
        memory: Any = (c.c_char * self.size).from_address(self._as_parameter_.value or 0)
        memory.owner = self
        return np.frombuffer(memory, np.uint8)


class Tensor:
    """An argument or result of an entry."""

    def __init__(self, program: Handle, entry: int, role: int, index: int) -> None:
        info = ask(_native.TensorInfo(), "tensor_describe", program, entry, role, index)
        self.role, self.index = role, index
        self.name: str = info.name.decode(errors="replace") or f"arg{index}"
        try:
            self.dtype = _arrays.to_dtype(info.type)
        except _native.Error as error:
            name = self.name if role == _native.ARGUMENT else f"result {index}"
            raise _native.Error(f"{name}: {error}") from None
        self.local_dtype = _arrays.to_dtype(info.local_type)
        self.shape: list[int] = info.shape[: info.dimension_count]
        self.sharding: str = info.sharding.decode()
        self.combiner: int = info.combiner
        self.alias: int = info.alias
        self.on_host = bool(info.on_host)
        self.is_size = bool(info.is_size)

    def accept(self, value: Any) -> Array:
        """Checks a value for this argument. Only Python's own numbers and lists are converted."""
        if getattr(value, "is_meta", False):
            raise _native.Error(f"{self.name} is on the meta device and has no values")
        array = _arrays.to_array(value)
        is_literal = type(value) in (bool, int, float, complex, list, tuple)
        if is_literal and np.can_cast(array.dtype, self.dtype, "same_kind"):
            array = np.array(value, self.dtype)
        # MLIR's plain integers have no sign.
        if self.dtype.kind == "i" and array.dtype == f"u{self.dtype.itemsize}":
            array = array.view(self.dtype)
        fits = len(self.shape) == array.ndim and all(
            wanted in (size, _native.DYNAMIC)
            for wanted, size in zip(self.shape, array.shape, strict=True)
        )
        if array.dtype != self.dtype or not fits:
            shape = ", ".join("?" if size < 0 else str(size) for size in self.shape)
            raise ValueError(
                f"{self.name} must be {self.dtype}[{shape}], not {array.dtype}{list(array.shape)}"
            )
        return array

    def sizes(self, array: Array) -> list[int]:
        """What a call needs to know of this argument."""
        pairs = zip(self.shape, array.shape, strict=True)
        return [int(array)] if self.is_size else [size for known, size in pairs if known < 0]


type Pieces = list[Memory | Array]


def _address(piece: Memory | Array) -> object:
    return piece if isinstance(piece, Memory) else c.c_void_p(piece.ctypes.data)


class Call:
    """An entry at fixed sizes, with its workspace."""

    def __init__(
        self,
        context: Handle,
        program: Handle,
        entry: int,
        options: _native.ContextOptions,
        sizes: Sequence[int],
    ) -> None:
        self.sizes = sizes
        self._context, self._ranks = context, range(options.rank_count)
        self._is_on_cpu = not options.target
        listed = (c.c_int64 * len(sizes))(*sizes)
        self._handle = Handle("call", "create", context, program, entry, listed, len(sizes))
        call("call_tally_collectives", self._handle)
        self.is_cancelled = False
        self._results: dict[Tensor, Pieces] = {}
        self._workspaces = []
        for rank in self._ranks:
            size = ask(c.c_int64(), "call_workspace_size", self._handle, rank).value
            self._workspaces.append(Memory(context, rank, size))
            call("call_set_workspace", self._handle, rank, self._workspaces[-1], size)

    def _describe(self, tensor: Tensor, rank: int) -> tuple[_native.PieceInfo, Array]:
        where = self._handle, rank, tensor.role, tensor.index
        info = ask(_native.PieceInfo(), "call_describe_piece", *where)
        return info, _arrays.empty_piece(info, tensor.local_dtype, len(tensor.shape))

    def _allocate_piece(self, tensor: Tensor, rank: int) -> Memory | Array:
        info, piece = self._describe(tensor, rank)
        if tensor.on_host:
            return piece
        memory = Memory(self._context, rank, piece.nbytes)
        if self._is_on_cpu and piece.size:
            return _arrays.empty_piece(info, piece.dtype, piece.ndim, memory.as_bytes())
        return memory

    def _allocate(self, tensor: Tensor) -> Pieces:
        """Arrays where this process can read and write the ranks' memory directly."""
        return [self._allocate_piece(tensor, rank) for rank in self._ranks]

    def room_for(self, result: Tensor) -> Pieces:
        """The same each time, since `gather` copies from it and new pages are slow."""
        if result not in self._results:
            self._results[result] = self._allocate(result)
        return self._results[result]

    def scatter(self, tensor: Tensor, whole: Array) -> Pieces:
        pieces = self._allocate(tensor)
        for rank, target in enumerate(pieces):
            info, piece = self._describe(tensor, rank)
            if not isinstance(target, Memory):
                piece = target
            source = _arrays.identity(tensor.combiner, whole) if info.partial_index else whole
            for local, owned in _arrays.boxes(info, whole.ndim):
                piece[local] = source[owned]
            if isinstance(target, Memory):
                call("memory_write", self._context, rank, target, _address(piece), piece.nbytes)
        return pieces

    def gather(self, tensor: Tensor, pieces: Pieces) -> Array:
        dimensions = len(tensor.shape)
        shape = self._describe(tensor, 0)[0].global_shape[:dimensions]
        dtype = tensor.local_dtype
        whole = np.empty(shape, _arrays.combining_dtype(dtype) if tensor.combiner else dtype)
        # Of ranks that hold the same indices, the one with the first term comes first.
        for rank, source in enumerate(pieces):
            info, piece = self._describe(tensor, rank)
            if info.replica_index:
                continue
            if isinstance(source, Memory):
                call("memory_read", self._context, rank, source, _address(piece), piece.nbytes)
            else:
                piece = source
            for local, owned in _arrays.boxes(info, dimensions):
                whole[owned] = (
                    _arrays.combine(tensor.combiner, whole[owned], piece[local].astype(whole.dtype))
                    if info.partial_index
                    else piece[local]
                )
        return whole.astype(tensor.dtype, copy=False)

    def run(self, buffers: Sequence[tuple[Tensor, Pieces]]) -> None:
        for tensor, pieces in buffers:
            for rank, piece in enumerate(pieces):
                where = self._handle, rank, tensor.role, tensor.index
                call("call_set_buffer", *where, _address(piece))
        call("call_launch", self._handle)
        call("call_wait", self._handle)

    def cancel(self) -> None:
        """For good: it cannot run again."""
        self.is_cancelled = True
        _native.runtime().strew_call_cancel(self._handle)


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

    def run(self, step: Call, buffers: Sequence[tuple[Tensor, Pieces]]) -> None:
        with self._lock:
            if self._is_requested:
                raise _native.Error("the call was cancelled")
            self._running = step
        try:
            step.run(buffers)
        finally:
            with self._lock:
                self._running = None
