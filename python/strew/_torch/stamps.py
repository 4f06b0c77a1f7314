"""Whether a tensor has changed."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from .._arrays import Array, to_array
from .slots import extent

# Up to this size, comparing a tensor with a copy takes microseconds.
_BYTES_COMPARED_WHOLE = 1 << 18


@functools.lru_cache(maxsize=256)
def _sample_offsets(shape: tuple[int, ...]) -> Array:
    """Scattered elements, at least one at each index of each dimension, in row-major order."""
    random = np.random.default_rng(0)
    indices = tuple(random.permutation(max(*shape, 1024)) % size for size in shape)
    return np.sort(np.ravel_multi_index(indices, shape))


def _make_sampler(tensor: Any) -> Callable[[], bytes]:
    is_whole = tensor.nbytes <= _BYTES_COMPARED_WHOLE or tensor.numel() == max(tensor.shape)
    offsets = None if is_whole else _sample_offsets(tuple(tensor.shape))
    if not _is_array(tensor):
        chosen = ... if offsets is None else np.unravel_index(offsets, tensor.shape)
        return lambda: to_array(tensor[chosen]).tobytes()
    # PyTorch's own threads would hang in a forked process.
    array = to_array(tensor)
    if offsets is None:
        return array.tobytes
    flat = array.ravel() if array.flags.c_contiguous else array.flat
    return lambda: flat[offsets].tobytes()


def _is_array(tensor: Any) -> bool:
    """Whether NumPy sees its memory, and no copy."""
    return bool(tensor.is_cpu and not tensor.is_conj())


def _version(tensor: Any) -> int | None:
    return None if tensor.is_inference() else tensor._version


class Stamp:
    """Tells whether a tensor has changed, without reading all of a large one.

    PyTorch counts a tensor's changes, but not those through `.data` or NumPy, nor those of fused
    optimizers and inference tensors. So some values are compared too.
    """

    def __init__(self, tensor: Any) -> None:
        # Or another tensor could get its address.
        self._storage = tensor.untyped_storage()
        self._sample, self._is_array = _make_sampler(tensor.detach()), _is_array(tensor)
        self._place, self._values = (extent(tensor), _version(tensor)), self._sample()
        self.marks: Hashable = self._place, self._values

    def matches(self, value: Any, is_lent: bool) -> bool:
        if (extent(value), _version(value)) != self._place:
            return False
        return (is_lent and self._is_array) or self._sample() == self._values
