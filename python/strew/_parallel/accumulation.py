"""Gradients that add up over microbatches, and that the ranks combine only when they are read."""

import itertools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial

from .._report import Report
from . import layouts
from .held import Contents, Held
from .setting import Operand

# A partial sum of any other type has wider elements than its tensor.
_DTYPES = (torch.bfloat16, torch.float32, torch.float64)


class Terms(Contents):
    """A rank's piece of a gradient: `known`, plus its piece of the partial sum `pending`."""

    def __init__(self, owner: "Accumulation", name: str, parameter: Any) -> None:
        super().__init__(parameter._local_tensor.new_empty(0), None, (), make=owner.reduce)
        self.name, self.parameter = name, parameter
        self.known: Any = None
        self.pending: Any = None

    def absorb(self, other: Any) -> bool:
        theirs = other.contents if isinstance(other, Held) else None
        if not (self.make and isinstance(theirs, Terms) and theirs.make and theirs.known is None):
            return False
        if self.pending is None:
            self.pending = theirs.pending.clone()
        elif self.pending.placements == theirs.pending.placements:
            self.pending._local_tensor.add_(theirs.pending._local_tensor)
        else:
            return False
        return True

    def settle(self, reduced: Any) -> None:
        if self.known is not None:
            reduced = self.known if reduced is None else self.known.add_(reduced)
        self.piece, self.make, self.known, self.pending = reduced, None, None, None
        gradient = self.parameter.grad
        if isinstance(gradient, DTensor) and _contents_of(gradient) is self:
            gradient._local_tensor = reduced


def _contents_of(gradient: Any) -> Any:
    piece = gradient._local_tensor
    return piece.contents if isinstance(piece, Held) else None


def _has_alias(tensor: Any) -> bool:
    """The tensor counts once, and so does the storage's Python object."""
    return bool(torch._C._storage_Use_Count(tensor.untyped_storage()._cdata) > 2)


class Accumulation:
    """Of one model. `move` is a `Mover`."""

    def __init__(self, mesh: Any, move: Callable[..., list[Any]]) -> None:
        self._mesh, self._move = mesh, move
        self._open: weakref.WeakValueDictionary[int, Terms] = weakref.WeakValueDictionary()
        # By name. One that lives on is held by an alias of the gradient.
        self._settled: weakref.WeakValueDictionary[str, Terms] = weakref.WeakValueDictionary()
        self._numbers = itertools.count()
        # The backward passes of this step so far, and those of the last.
        self._passes = self._passes_before = 0
        self._version = 0

    def _count(self, parameter: Any) -> None:
        """A step ends when a parameter changes, or loses its gradient."""
        if self._passes and (parameter.grad is None or parameter._version != self._version):
            self._passes_before, self._passes = self._passes, 0
        self._version = parameter._version

    def note_backward(self, parameter: Any) -> None:
        self._count(parameter)
        self._passes += 1

    def choose(self, report: Report, gradients: Mapping[int, Operand]) -> dict[int, str]:
        """By their numbers among the results, the gradients to leave partial, with their shardings.

        `report` is that of a step which combines them all.
        """
        self._count(next(iter(gradients.values())).value)
        passes = max(self._passes_before, self._passes + 1)
        if passes == 1:
            return {}
        axes: dict[int, set[str]] = {}
        seconds = 0.0
        for each in report["collectives"]:
            if "partial(sum)" in each["from"] and (own := gradients.keys() & each["results"]):
                seconds += each["modelled_seconds"]
                for number in own:
                    axes.setdefault(number, set()).update(each["axes"])
        # Left to the end, they are exposed once. As it is, they may hide behind each pass.
        if passes * min(report["exposed_seconds"], seconds) <= seconds:
            return {}
        axes = {i: each for i, each in axes.items() if gradients[i].value.dtype in _DTYPES}
        growth = sum(gradients[i].value.numel() * gradients[i].piece.element_size() for i in axes)
        # A sharded parameter's terms are whole, in the step's result and again in their sum.
        has_room = report["peak_bytes"] + 2 * growth <= (report["memory_limit"] or 0)
        chosen = {
            i: self._unreduced(gradients[i].value, each, has_room) for i, each in axes.items()
        }
        return {i: layouts.to_text(x) for i, x in chosen.items() if any(y.is_partial() for y in x)}

    def _unreduced(self, parameter: Any, axes: set[str], has_room: bool) -> tuple[Any, ...]:
        return tuple(
            Partial() if name in axes and (has_room or each.is_replicate()) else each
            for name, each in zip(layouts.names_of(self._mesh), parameter.placements, strict=True)
        )

    def _start(self, name: str, parameter: Any) -> tuple[Terms, Any]:
        terms = self._open[next(self._numbers)] = Terms(self, name, parameter)
        return terms, Held.of(terms, parameter._local_tensor.shape)

    def to_gradient(self, name: str, parameter: Any, partial: Any) -> Any:
        """What autograd adds to the parameter's gradient, from a DTensor that is a partial sum."""
        earlier = parameter.grad
        if isinstance(earlier, DTensor) and _contents_of(earlier) is None:
            if name in self._settled or _has_alias(earlier._local_tensor):
                # The alias must follow the sum, and nothing would tell that it is read.
                (piece,) = self._move(
                    {name: partial}, {name: layouts.to_text(parameter.placements)}
                )
                return layouts.to_dtensor(piece, self._mesh, parameter.placements, parameter.shape)
            terms, piece = self._start(name, parameter)
            terms.known, earlier._local_tensor = layouts.piece_of(earlier), piece
        terms, piece = self._start(name, parameter)
        terms.pending = partial
        return layouts.to_dtensor(piece, self._mesh, parameter.placements, parameter.shape)

    def reduce(self) -> None:
        """All ranks do this together, for all gradients at once."""
        everything: Sequence[Terms] = list(self._open.values())
        self._open.clear()
        named = {f"{x.name} {i}": x for i, x in enumerate(everything) if x.pending is not None}
        wanted = {name: layouts.to_text(x.parameter.placements) for name, x in named.items()}
        pieces = self._move({n: x.pending for n, x in named.items()}, wanted) if named else []
        reduced = dict(zip(map(id, named.values()), pieces, strict=True))
        with torch.no_grad():
            for terms in everything:
                terms.settle(reduced.get(id(terms)))
                self._settled[terms.name] = terms
