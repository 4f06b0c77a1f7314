"""Whether a tensor has changed."""

import functools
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


def _sample(tensor: Any) -> bytes:
    if tensor.nbytes <= _BYTES_COMPARED_WHOLE or tensor.numel() == max(tensor.shape):
        return to_array(tensor).tobytes()
    offsets = _sample_offsets(tuple(tensor.shape))
    if not tensor.is_cpu:
        return to_array(tensor[np.unravel_index(offsets, tensor.shape)]).tobytes()
    # PyTorch's own threads would hang in a forked process.
    array = to_array(tensor)
    return (array.ravel() if array.flags.c_contiguous else array.flat)[offsets].tobytes()


class Stamp:
    """Tells whether a tensor has changed, without reading all of a large one.

    PyTorch counts a tensor's changes, but not those through `.data` or NumPy, nor those of fused
    optimizers and inference tensors. So some values are compared too.
    """

    def __init__(self, tensor: Any) -> None:
        # Or another tensor could get its address.
        self._storage = tensor.untyped_storage()
        version = None if tensor.is_inference() else tensor._version
        self.marks = extent(tensor), version, _sample(tensor)
