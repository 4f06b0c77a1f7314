"""A result that stays on the ranks until someone reads it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.distributed.tensor import Replicate
from torch.utils import _pytree

from .executable import key_of
from .group import group_of
from .layouts import to_dtensor

aten = torch.ops.aten


@dataclass(eq=False)
class Contents:
    """What a held tensor and its aliases share."""

    piece: Any
    mesh: Any
    placements: tuple[Any, ...]
    # A tensor that was read is whole from then on, since a view of it may change it.
    is_read: bool = False
    # The input that it stands for, if any.
    dtensor: Any = None
    # Set while the piece is still to be made, which all ranks do together.
    make: Callable[[], None] | None = None

    def made(self) -> "Contents":
        if self.make:
            self.make()
        return self

    def absorb(self, other: Any) -> bool:
        """Adds a tensor to a piece that is still to be made, if it can."""
        return False

    def read(self, shape: Sequence[int]) -> Any:
        self.made()
        if not self.is_read and not all(each.is_replicate() for each in self.placements):
            group_of(self.mesh).meet("reads a result that lies on the ranks", key_of(tuple(shape)))
            with torch.no_grad(), torch.inference_mode(self.piece.is_inference()):
                spread = to_dtensor(self.piece, self.mesh, self.placements, shape)
                self.piece = spread.full_tensor().contiguous()
            self.placements = (Replicate(),) * len(self.placements)
        self.is_read = True
        return self.piece

    def cuts(self, dim: int) -> bool:
        return any(each.is_shard(dim) for each in self.placements)


@functools.cache
def _token_on(device: Any) -> Any:
    with torch.inference_mode(False):
        return torch.empty((), device=device)


class Held(torch.Tensor):  # type: ignore[misc]
    """A whole tensor, of which this rank has a piece. An op that needs more gathers it first.

    Dynamo sees only a token inside it, so how it lies does not change what is traced.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def of(contents: Contents, shape: Sequence[int]) -> "Held":
        piece = contents.piece
        held: Held = torch.Tensor._make_wrapper_subclass(
            Held, shape, dtype=piece.dtype, device=piece.device
        )
        held._token, held.contents = _token_on(piece.device), contents
        return held

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        return ["_token"], self.dtype

    @staticmethod
    def __tensor_unflatten__(inner: Any, dtype: Any, shape: Any, strides: Any) -> Any:
        token = inner["_token"]
        held = torch.Tensor._make_wrapper_subclass(
            Held, shape, strides=strides, dtype=dtype, device=token.device
        )
        held._token, held.contents = token, None
        return held

    def to_local(self) -> Any:
        """This rank's piece, as of a DTensor."""
        return self.contents.made().piece

    @property
    def placements(self) -> Any:
        return self.contents.placements

    def _whole(self) -> Any:
        if self.contents is None:  # It is being traced.
            return self._token.new_empty_strided(self.shape, self.stride(), dtype=self.dtype)
        return self.contents.read(self.shape)

    def _on_piece(self, op: Any, args: Sequence[Any], kwargs: Any) -> Any:
        """What a cache goes through between calls, such as a reordering of beams."""
        own, shape = self.contents, list(self.shape)
        if op in (aten.detach.default, aten.alias.default):
            return Held.of(own, shape)
        if op is aten.add_.Tensor and not kwargs and own.absorb(args[0]):
            return self
        if (
            own.made().is_read
            or not own.placements
            or any(each.is_partial() for each in own.placements)
        ):
            return NotImplemented
        if op in (aten.zero_.default, aten.fill_.Scalar):
            op(own.piece, *args)
            return self
        if op is aten.index_select.default and not own.cuts(args[0] % len(shape)):
            shape[args[0]] = args[1].numel()
        elif op is not aten.clone.default or kwargs.get("memory_format") == torch.channels_last:
            return NotImplemented
        return Held.of(Contents(op(own.piece, *args), own.mesh, own.placements), shape)

    @classmethod
    def __torch_dispatch__(cls, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        first = args[0] if args else None
        if isinstance(first, Held) and first.contents is not None:
            made = first._on_piece(op, args[1:], kwargs)
            if made is not NotImplemented:
                return made
        if torch.Tag.inplace_view in op.tags:
            raise NotImplementedError(f"{op} cannot reshape a result in place; use a view of it")
        given: dict[int, Held] = {}

        def read(held: Held) -> Any:
            given[id(whole := held._whole())] = held
            return whole

        plain_args, plain_kwargs = _pytree.tree_map_only(Held, read, (args, kwargs))
        made = op(*plain_args, **plain_kwargs)
        if not op._schema.is_mutable:
            return made
        return _pytree.tree_map_only(torch.Tensor, lambda x: given.get(id(x), x), made)

    # These would look for memory of its own.

    def _plain(self) -> Any:
        return self.view(self.shape)

    def tolist(self) -> Any:
        return self._whole().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        return self._plain().numpy(force=force)

    def __dlpack__(self, **options: Any) -> Any:
        return self._plain().__dlpack__(**options)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._whole().__reduce_ex__(protocol)

    def __deepcopy__(self, _: Any) -> Any:
        return self.detach().clone()

    def __repr__(self) -> str:
        """It does not gather, since often only one rank prints."""
        if self.contents is not None and self.contents.is_read:
            return repr(self._plain())
        return f"Held(shape={list(self.shape)}, dtype={self.dtype})"
