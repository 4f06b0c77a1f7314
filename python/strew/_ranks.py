"""The runtime's objects: programs and their tensors, contexts and their memory."""

import ctypes as c
import functools
import os
import tempfile
import weakref
from typing import Any

import numpy as np

from . import _arrays, _native
from ._arrays import Array
from ._native import ask
from ._threads import Turns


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
        self.size, self.address = size, int(self._as_parameter_.value or 0)

    def as_bytes(self) -> Array:
        """A CPU rank's buffer as an array, which keeps it alive."""
        memory: Any = (c.c_char * self.size).from_address(self.address)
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
        self.alignment: int = info.alignment
        program_info = ask(_native.ProgramInfo(), "program_describe", program)
        mesh = program_info.axis_sizes[: program_info.axis_count]
        order = info.stride_order[: info.dimension_count]
        # Equal for tensors whose pieces lie alike, if their shapes are equal too.
        self.layout_key = str((mesh, self.sharding, order, self.local_dtype, self.on_host))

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
        self.check(array.dtype, array.shape)
        return array

    def check(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
        fits = len(self.shape) == len(shape) and all(
            wanted in (size, _native.DYNAMIC)
            for wanted, size in zip(self.shape, shape, strict=True)
        )
        if dtype != self.dtype or not fits:
            due = ", ".join("?" if size < 0 else str(size) for size in self.shape)
            raise ValueError(f"{self.name} must be {self.dtype}[{due}], not {dtype}{list(shape)}")

    def sizes(self, array: Any) -> list[int]:
        """What a call needs to know of this argument."""
        pairs = zip(self.shape, array.shape, strict=True)
        return [int(array)] if self.is_size else [size for known, size in pairs if known < 0]


class Context:
    """Ranks, which are threads of this process. Programs that share them take turns."""

    def __init__(self) -> None:
        self.turns = Turns()
        # The tensors of modules that lie on the ranks, so that programs need only one copy.
        self.copies: weakref.WeakValueDictionary[object, Any] = weakref.WeakValueDictionary()
        self._options: _native.ContextOptions | None = None

    def admit(self, program: Handle) -> None:
        info = ask(_native.ProgramInfo(), "program_describe", program)
        self._options = self._options or _native.ContextOptions(
            target=info.target, rank_count=info.rank_count
        )
        self.rank_count: int = self._options.rank_count
        self.is_on_gpus = bool(self._options.target == _native.CUDA)
        if (info.target, info.rank_count) != (self._options.target, self.rank_count):
            raise ValueError("programs that share a context need one target, and as many ranks")

    @functools.cached_property
    def handle(self) -> Handle:
        """Made by the first call, so that a plan for devices that are not here can still be read."""
        assert self._options is not None
        return Handle("context", "create", c.byref(self._options))
