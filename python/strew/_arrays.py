"""Arrays and their elements, as NumPy sees them."""

import math
import os
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native

type Array = NDArray[Any]
type Box = tuple[slice, ...]

_SUM, _MAX, _MIN, _PROD = range(1, 5)
_LEAST_BYTES_FOR_A_THREAD = 8 << 20


# The kinds of element that NumPy lacks, by the name that they have in ml_dtypes and in PyTorch.
_NARROW_FLOATS = {1: "bfloat16", 6: "float8_e4m3fn", 7: "float8_e5m2"}


def ml_dtype(name: str) -> np.dtype[Any]:
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


def to_dtype(element: _native.Type) -> np.dtype[Any]:
    if element.kind in _NARROW_FLOATS:
        return ml_dtype(_NARROW_FLOATS[element.kind])
    kind = "f-iuic"[element.kind]
    if element.bits == 1:
        return np.dtype(bool)
    size = next(size for size in (1, 2, 4, 8, 16) if 8 * size >= element.bits)
    if (kind, size) == ("c", 4) or 8 * size != element.bits:
        raise _native.Error(f"NumPy has no type for these {element.bits}-bit elements")
    return np.dtype(f"{kind}{size}")


def to_array(value: Any) -> Array:
    """Without a copy where the value is in host memory."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        value = value.detach().cpu().resolve_conj()
        if (name := str(value.dtype).removeprefix("torch.")) in _NARROW_FLOATS.values():
            bits = value.view(torch.int16 if value.itemsize == 2 else torch.int8)
            return np.from_dlpack(bits).view(ml_dtype(name))
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    return np.asarray(value)


def is_same_memory(first: Array, second: Array) -> bool:
    return bool(first.__array_interface__ == second.__array_interface__)


def has_same_bits(first: Array, second: Array) -> bool:
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    # Most large arrays that differ do so at once.
    starts_alike = first.flat[:64].tobytes() == second.flat[:64].tobytes()
    return starts_alike and (is_same_memory(first, second) or first.tobytes() == second.tobytes())


def combining_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """As in the runtime, partial integers count as signed, and narrow floats are added in f32."""
    if dtype.kind in "iu":
        return np.dtype(f"i{dtype.itemsize}")
    return np.dtype(np.float32) if dtype.itemsize <= 2 and dtype.kind != "b" else dtype


def combine(combiner: int, first: Array, second: Array) -> Array:
    if first.dtype == bool:  # As a signed integer of one bit, true is -1.
        logic = {_SUM: np.logical_xor, _MIN: np.logical_or}
        return np.asarray(logic.get(combiner, np.logical_and)(first, second))
    arithmetic = {_SUM: np.add, _MAX: np.maximum, _MIN: np.minimum, _PROD: np.multiply}
    combined = np.asarray(arithmetic[combiner](first, second))
    if combiner in (_MAX, _MIN):  # NumPy does not order -0 before +0.
        takes_first = np.signbit(first) == (combiner == _MIN)
        return np.where(first == second, np.where(takes_first, first, second), combined)
    return combined


def identity(combiner: int, whole: Array) -> Array:
    """What ranks hold of a partial argument when another rank holds `whole`."""
    if combiner in (_MAX, _MIN):
        return whole
    # Adding +0 would turn -0 into +0.
    neutral = 1 if combiner == _PROD else complex(-0.0, -0.0) if whole.dtype.kind == "c" else -0.0
    return np.broadcast_to(np.array(neutral).astype(whole.dtype), whole.shape)


def dense_steps(shape: Sequence[int]) -> list[int]:
    """Row-major strides, in elements."""
    return [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]


def copy_into(target: Array, source: Array) -> None:
    """The cores share a large copy, since one alone is slow to fault new pages in."""
    shares = target.nbytes // _LEAST_BYTES_FOR_A_THREAD
    # Python starts no thread once it has begun to exit.
    if shares < 2 or not threading.main_thread().is_alive():
        target[...] = source
        return
    shares = min(shares, len(os.sched_getaffinity(0)))
    axis = next(dim for dim, size in enumerate(target.shape) if size > 1)
    slabs = [np.array_split(each, shares, axis) for each in (target, source)]
    with ThreadPoolExecutor(shares) as pool:
        list(pool.map(np.copyto, *slabs))
