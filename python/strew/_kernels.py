"""External kernels that are written in Python."""

import contextlib
import ctypes as c
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _arrays, _native
from ._arrays import Array


@dataclass(frozen=True)
class Piece:
    """A rank's part of a kernel's argument or result. It is valid until the kernel returns."""

    data: Array
    global_shape: tuple[int, ...]
    offsets: tuple[int, ...]


type Kernel = Callable[[list[Piece], list[Piece]], None]


def _to_piece(buffer: _native.Buffer, *, writable: bool) -> Piece:
    count, dtype = buffer.dimension_count, _arrays.to_dtype(buffer.type)
    data = np.empty(buffer.shape[:count], dtype)
    if data.size:
        memory = (c.c_char * data.nbytes).from_address(buffer.data)
        data = np.frombuffer(memory, dtype).reshape(data.shape)
    data.flags.writeable = writable
    return Piece(data, tuple(buffer.global_shape[:count]), tuple(buffer.offsets[:count]))


def _wrap(kernel: Kernel, failures: list[BaseException]) -> object:
    def run(pointer: Any) -> int:
        given = pointer.contents
        try:
            kernel(
                [_to_piece(b[0], writable=False) for b in given.arguments[: given.argument_count]],
                [_to_piece(b[0], writable=True) for b in given.results[: given.result_count]],
            )
        except BaseException as failure:  # It cannot cross the runtime, so the call raises it.
            failures.append(failure)
            return 1
        return 0

    return _native.Kernel(run)


class BoundKernels:
    def __init__(self, kernels: Mapping[str, Kernel]) -> None:
        self._failures: list[BaseException] = []
        self._wrapped = {name: _wrap(kernel, self._failures) for name, kernel in kernels.items()}
        # The ops that PyTorch runs count the ranks that reach them.
        self._beginnings = [k.begin_call for k in kernels.values() if hasattr(k, "begin_call")]

    def bind(self, program: object) -> None:
        for name, kernel in self._wrapped.items():
            _native.call("program_bind_kernel", program, name.encode(), kernel, None)

    @contextlib.contextmanager
    def running(self, ranks: int) -> Iterator[None]:
        """Around a launch with so many ranks in this process. A kernel's error becomes its cause."""
        self._failures.clear()
        for begin in self._beginnings:
            begin(ranks)
        try:
            yield
        except _native.Error as error:
            raise error from next(iter(self._failures), None)
