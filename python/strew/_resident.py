"""An array that stays on the ranks until someone reads it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _dlpack, _native
from ._arrays import Array
from ._dlpack import OnGpu
from ._ranks import Memory
from ._stored import Stored


class Resident(np.lib.mixins.NDArrayOperatorsMixin):
    """An array that lies on the ranks. Reading it copies it to NumPy, once.

    A program of the same context takes it as it lies.
    """

    def __init__(self, stored: Stored) -> None:
        self._stored, self._version = stored, stored.version
        self._read: Array | None = None
        self.shape, self.dtype, self.ndim = stored.shape, stored.tensor.dtype, len(stored.shape)
        self.size = math.prod(self.shape)
        self.nbytes = self.size * np.dtype(self.dtype).itemsize

    def _current(self) -> Stored:
        if self._version != self._stored.version:
            raise _native.Error(
                "a later call has updated this array in place. To keep its values, read it before "
                "that call, as with numpy.array(x)"
            )
        return self._stored

    def on_ranks(self) -> Stored | None:
        """Nothing if only the values that were read are left."""
        is_left_behind = self._read is not None and self._version != self._stored.version
        return None if is_left_behind else self._current()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self._read is None:
            with self._stored.context.turns:
                self._read = self._current().gather().view()
            # A change would not reach the ranks.
            self._read.flags.writeable = False
        return np.array(self._read, dtype, copy=copy)

    def __array_ufunc__(self, function: Any, method: str, *inputs: Any, **options: Any) -> Any:
        def read(values: Sequence[Any]) -> tuple[Any, ...]:
            return tuple(np.asarray(x) if isinstance(x, Resident) else x for x in values)

        # `x += 1` makes a new array, as it does in JAX.
        if any(isinstance(each, Resident) for each in options.get("out", ())):
            del options["out"]
        return getattr(function, method)(*read(inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]

    def __len__(self) -> int:
        return len(np.broadcast_to(0, self.shape))

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __int__(self) -> int:
        return int(np.asarray(self))

    def __index__(self) -> int:
        return np.asarray(self).__index__()

    def __float__(self) -> float:
        return float(np.asarray(self))

    def __format__(self, spec: str) -> str:
        return format(np.asarray(self), spec)

    def __reduce__(self) -> Any:
        return np.asarray(self).__reduce__()

    def __repr__(self) -> str:
        return f"Resident(shape={self.shape}, dtype={self.dtype})"

    @property
    def pieces(self) -> list[Any]:
        """Each rank's buffer, to be borrowed through DLPack until a call updates it."""
        stored = self._current()
        if not stored.context.is_on_gpus:
            with stored.context.turns:
                stored.unseal()
        return [
            OnGpu(x.address, rank, stored.tensor.local_dtype, layout.shape, layout.strides, x)
            if isinstance(x, Memory)
            else x
            for rank, (x, layout) in enumerate(zip(stored.buffers, stored.layouts, strict=True))
        ]

    def _lender(self) -> Any:
        """The first rank's buffer if that is all of it on a GPU, and else a copy."""
        stored = self.on_ranks()
        if stored and stored.context.is_on_gpus and stored.buffers and not stored.tensor.combiner:
            first = self.pieces[0]
            if first.shape == self.shape and len(stored.layouts[0].boxes) == 1:
                return first
        return None

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_dlpack.CUDA if isinstance(self._lender(), OnGpu) else _dlpack.CPU), 0

    def __dlpack__(self, **options: Any) -> Any:
        lender = self._lender()
        return (np.array(self) if lender is None else lender).__dlpack__(**options)
