"""Tensors that lie on the ranks of a context."""

import ctypes as c
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import _arrays, _dlpack, _native
from ._arrays import Array, Box
from ._dlpack import OnGpu
from ._native import call
from ._ranks import Context, Memory, Tensor

type Buffer = Array | Memory | OnGpu


@dataclass(frozen=True)
class Layout:
    """How one rank holds its piece. Strides count bytes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    size: int
    # Each block: where it lies in the piece, and where in the whole.
    boxes: Sequence[tuple[Box, Box]]
    partial_index: int
    replica_index: int
    _offsets: dict[tuple[int, ...], int | None] = field(default_factory=dict, compare=False)

    @staticmethod
    def of(info: _native.PieceInfo, tensor: Tensor) -> "Layout":
        count, pairs = len(tensor.shape), []
        for dim in range(count):
            ranges = [(x.start, x.size) for x in info.ranges[dim][: info.range_counts[dim]]]
            ends = itertools.accumulate(size for _, size in ranges)
            spans = zip(ranges, ends, strict=True)
            pairs.append([(slice(end - n, end), slice(at, at + n)) for (at, n), end in spans])
        boxes = [
            (tuple(local for local, _ in block), tuple(whole for _, whole in block))
            for block in itertools.product(*pairs)
        ]
        strides = tuple(step * tensor.local_dtype.itemsize for step in info.strides[:count])
        shape = tuple(info.shape[:count])
        return Layout(shape, strides, info.bytes, boxes, info.partial_index, info.replica_index)

    def array(self, dtype: np.dtype[Any], room: Array | None = None) -> Array:
        room = np.empty(self.size, np.uint8) if room is None else room
        return np.ndarray(self.shape, dtype, room, strides=self.strides)

    def offset_in(self, strides: Sequence[int]) -> int | None:
        """Where the piece starts in a whole with these strides, if it lies there as it must."""
        if (key := tuple(strides)) not in self._offsets:
            self._offsets[key] = self._find_offset(key)
        return self._offsets[key]

    def _find_offset(self, strides: Sequence[int]) -> int | None:
        pairs = zip(self.shape, self.strides, strides, strict=True)
        if len(self.boxes) != 1 or self.partial_index or any(n > 1 and a != b for n, a, b in pairs):
            return None
        return sum(
            int(at.start) * stride for at, stride in zip(self.boxes[0][1], strides, strict=True)
        )


def address_of(buffer: Buffer) -> int:
    return buffer.ctypes.data if isinstance(buffer, np.ndarray) else buffer.address


class Stored:
    """A tensor as its ranks' buffers. One that is given whole waits until a call shows its layouts."""

    def __init__(self, context: Context, tensor: Tensor, shape: Sequence[int]) -> None:
        self.context, self.tensor, self.shape = context, tensor, tuple(shape)
        self.waiting: Array | None = None
        self.layouts: Sequence[Layout] = ()
        self.buffers: list[Buffer] = []
        self._own: dict[int, Buffer] = {}
        # Counts the calls that have written over it.
        self.version = 0
        # Whatever must live as long as it does.
        self.kept: object = None
        # Whether every rank reads the memory that it was given in.
        self.is_lent = False

    def _allocate(self, rank: int) -> Buffer:
        """An array where this process can read and write the rank's memory directly."""
        layout, dtype = self.layouts[rank], self.tensor.local_dtype
        if self.tensor.on_host or not layout.size:
            return layout.array(dtype)
        return Memory(self.context.handle, rank, layout.size)

    def _lend(self, whole: Array | OnGpu | None, rank: int) -> Buffer | None:
        """The rank's piece where it lies in `whole`, if compiled code can use it there."""
        layout, tensor = self.layouts[rank], self.tensor
        offset = None if whole is None or not layout.size else layout.offset_in(whole.strides)
        if whole is None or offset is None or whole.dtype != tensor.local_dtype:
            return None
        address, needs_gpu = (
            address_of(whole) + offset,
            self.context.is_on_gpus and not tensor.on_host,
        )
        if address % tensor.alignment or needs_gpu != isinstance(whole, OnGpu):
            return None
        if isinstance(whole, np.ndarray):
            box: Any = *layout.boxes[0][1], ...
            piece: Array = whole[box]
            return piece
        is_here = whole.device == rank
        return (
            OnGpu(address, rank, whole.dtype, layout.shape, layout.strides, whole)
            if is_here
            else None
        )

    def scatter(
        self, layouts: Sequence[Layout], value: Any, may_borrow: bool, seals: bool = False
    ) -> None:
        """`value` is an array, or lies on a GPU. The runtime may pack a copy that this `seals`."""
        self.layouts, self.buffers, tensor = layouts, [], self.tensor
        self.is_lent = True
        lender = (
            (_dlpack.borrow(value) if _dlpack.is_on_gpu(value) else value) if may_borrow else None
        )
        for rank, layout in enumerate(layouts):
            if (lent := self._lend(lender, rank)) is not None:
                self.buffers.append(lent)
                continue
            value = _arrays.to_array(value).view(tensor.dtype)
            source = _arrays.identity(tensor.combiner, value) if layout.partial_index else value
            self.is_lent = False
            handle, dtype = self.context.handle, tensor.local_dtype
            is_sealed = seals and layout.size > 0 and not self.context.is_on_gpus
            if is_sealed:
                self.buffers.append(memory := Memory(handle, rank, layout.size))
                piece = layout.array(dtype, memory.as_bytes())
            else:
                self.buffers.append(target := self._allocate(rank))
                piece = target if isinstance(target, np.ndarray) else layout.array(dtype)
            for local, owned in layout.boxes:
                piece[local] = source[owned]
            if is_sealed:
                call("memory_seal", handle, rank, memory, layout.size)
            elif piece is not target:
                self._copy("write", rank, piece)
        self.waiting = None

    def unseal(self) -> None:
        """Makes a CPU rank's buffer an array."""
        for rank, buffer in enumerate(self.buffers):
            if isinstance(buffer, Memory) and not self.context.is_on_gpus:
                call("memory_unseal", self.context.handle, rank, buffer)
                dtype = self.tensor.local_dtype
                self.buffers[rank] = self.layouts[rank].array(dtype, buffer.as_bytes())

    def make_room(self, layouts: Sequence[Layout], whole: Array | None = None) -> None:
        """For a result. Ranks write straight into `whole` where they can, and else where they did."""
        self.layouts, self.buffers = layouts, []
        for rank, layout in enumerate(layouts):
            lent = None if layout.replica_index or self.tensor.combiner else self._lend(whole, rank)
            if lent is None:
                lent = self._own[rank] = (
                    self._own[rank] if rank in self._own else self._allocate(rank)
                )
            self.buffers.append(lent)

    def _copy(self, direction: str, rank: int, piece: Array) -> None:
        there, here = (c.c_void_p(address_of(each)) for each in (self.buffers[rank], piece))
        call(f"memory_{direction}", self.context.handle, rank, there, here, piece.nbytes)

    def gather(self, whole: Array | None = None) -> Array:
        """`whole` is what `make_room` was given."""
        if self.waiting is not None:
            return self.waiting
        tensor, dtype = self.tensor, self.tensor.local_dtype
        if whole is None or tensor.combiner:
            whole = np.empty(
                self.shape, _arrays.combining_dtype(dtype) if tensor.combiner else dtype
            )
        # Of ranks that hold the same indices, the one with the first term comes first.
        for rank, (layout, piece) in enumerate(zip(self.layouts, self.buffers, strict=True)):
            if layout.replica_index:
                continue
            if not isinstance(piece, np.ndarray):
                self._copy("read", rank, piece := layout.array(dtype))
            elif piece.base is whole:
                self.buffers[rank] = np.empty(0)  # The array is the caller's from now on.
                continue
            for local, owned in layout.boxes:
                if layout.partial_index:
                    term = piece[local].astype(whole.dtype)
                    whole[owned] = _arrays.combine(tensor.combiner, whole[owned], term)
                elif owned and whole.dtype == dtype:
                    _arrays.copy_into(whole[owned], piece[local])
                else:
                    whole[owned] = piece[local]
        return whole.astype(tensor.dtype, copy=False)

    def serves(self, context: Context, tensor: Tensor) -> bool:
        """Whether it lies as that argument must."""
        return context is self.context and tensor.layout_key == self.tensor.layout_key
