"""DLPack for memory on GPUs, which NumPy cannot hold."""

import ctypes as c
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _arrays

CPU, CUDA = 1, 2
# CUDA's legacy default stream. A lender orders it after its own work.
DEFAULT_STREAM = 1
_CODES = {"i": 0, "u": 1, "f": 2, "bfloat16": 4, "c": 5, "b": 6}
_CODES |= {"float8_e4m3fn": 10, "float8_e5m2": 12}
_NAME = b"dltensor"
_Deleter = c.CFUNCTYPE(None, c.c_void_p)


class _Managed(c.Structure):
    """`DLManagedTensor`, with its nested structs written out."""

    _fields_ = (
        ("data", c.c_void_p),
        ("device_type", c.c_int32),
        ("device", c.c_int32),
        ("dimensions", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("offset", c.c_uint64),
        ("owner", c.c_void_p),
        ("deleter", _Deleter),
    )


def _python_function(name: str, result: Any, *parameters: Any) -> Any:
    return c.PYFUNCTYPE(result, *parameters)((name, c.pythonapi))


_open_capsule = _python_function("PyCapsule_GetPointer", c.c_void_p, c.c_void_p, c.c_char_p)
_is_untaken = _python_function("PyCapsule_IsValid", c.c_int, c.c_void_p, c.c_char_p)
_new_capsule = _python_function("PyCapsule_New", c.py_object, c.c_void_p, c.c_char_p, _Deleter)


def _code_of(dtype: np.dtype[Any]) -> int:
    return _CODES[dtype.name if dtype.name in _CODES else dtype.kind]


def _dtype_of(code: int, bits: int) -> np.dtype[Any]:
    kind = next(kind for kind, known in _CODES.items() if known == code)
    if len(kind) > 1:
        return _arrays.ml_dtype(kind)
    return np.dtype(bool if kind == "b" else f"{kind}{bits // 8}")


@dataclass(frozen=True)
class OnGpu:
    """An array on a GPU. Strides count bytes."""

    address: int
    device: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    # It keeps the memory alive.
    owner: Any

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, self.device

    def __dlpack__(self, **_: Any) -> Any:
        """The call that wrote it has ended, so any stream may read it."""

        def listed(numbers: Sequence[int]) -> Any:
            return (c.c_int64 * len(numbers))(*numbers)

        size = self.dtype.itemsize
        described = self.address, CUDA, self.device, len(self.shape), _code_of(self.dtype), 8 * size
        steps = listed([stride // size for stride in self.strides])
        managed = _Managed(*described, 1, listed(self.shape), steps, 0, None, _end_loan)
        _loans[c.addressof(managed)] = managed, self
        return _new_capsule(c.addressof(managed), _NAME, _drop_capsule)


_loans: dict[int, tuple[_Managed, OnGpu]] = {}
_end_loan = _Deleter(_loans.__delitem__)


def _end_untaken_loan(capsule: int) -> None:
    if _is_untaken(capsule, _NAME):
        del _loans[_open_capsule(capsule, _NAME)]


_drop_capsule = _Deleter(_end_untaken_loan)


def is_on_gpu(value: Any) -> bool:
    is_one_array = hasattr(value, "__dlpack_device__") and len(getattr(value, "devices", set)()) < 2
    return is_one_array and value.__dlpack_device__()[0] == CUDA


def borrow(value: Any) -> OnGpu:
    """The capsule stays untaken, and so ends the loan by itself."""
    capsule = getattr(value, "detach", lambda: value)().__dlpack__(stream=DEFAULT_STREAM)
    given = _Managed.from_address(_open_capsule(id(capsule), _NAME))
    dtype, shape = _dtype_of(given.code, given.bits), tuple(given.shape[: given.dimensions])
    steps = given.strides[: len(shape)] if given.strides else _arrays.dense_steps(shape)
    strides = tuple(step * dtype.itemsize for step in steps)
    return OnGpu((given.data or 0) + given.offset, given.device, dtype, shape, strides, capsule)
