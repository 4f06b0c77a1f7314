"""Logits beside a loss, which are made only if someone reads them."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Replicate

from . import layouts
from .executable import key_of
from .group import group_of
from .held import Contents, Held

# What models do to their logits, element by element.
_ELEMENTWISE = ("contiguous", "float", "to", "mul", "truediv", "tanh")
# A product is worth deferring if its rows are this many times as long as its input's.
_WIDTH_RATIO = 4


@dataclass(frozen=True)
class Head:
    """The nodes of Dynamo's graph from a linear layer to an output."""

    nodes: Sequence[Any]

    @property
    def source(self) -> Any:
        return self.nodes[0].args[0]

    @property
    def weights(self) -> list[Any]:
        return [each for each in self.nodes[0].args[1:] if each is not None]

    def run(self, source: Any, weights: Sequence[Any]) -> Any:
        values = {self.source: source} | {
            node: each.to(node.meta["example_value"].dtype)
            for node, each in zip(self.weights, weights, strict=True)
        }
        for node in self.nodes:
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), values.get)
            is_method = node.op == "call_method"
            target = getattr(torch.Tensor, node.target) if is_method else node.target
            values[node] = target(*args, **kwargs)
        return values[self.nodes[-1]]


def find_head(output: Any) -> Head | None:
    nodes = [output]
    while getattr(nodes[0], "op", "").startswith("call"):
        node = nodes[0]
        if node.target is torch.nn.functional.linear and not node.kwargs:
            head = Head(nodes)
            rows, columns = head.weights[0].meta["example_value"].shape
            are_given = all(each.op == "placeholder" for each in head.weights)
            is_wide = isinstance(rows * columns, int) and rows > _WIDTH_RATIO * columns
            return head if are_given and is_wide else None
        name = getattr(node.target, "__name__", node.target)
        if name not in _ELEMENTWISE or len(node.all_input_nodes) != 1:
            break
        nodes.insert(0, node.all_input_nodes[0])
    return None


class Deferred(Contents):
    """`source` is the head's input, as a DTensor. The result's rows lie as its rows do."""

    def __init__(self, head: Head, source: Any, weights: Sequence[Any], is_piece: bool) -> None:
        last, example = source.ndim - 1, head.nodes[-1].meta["example_value"]
        self.rows = tuple(
            each if each.is_shard() and not each.is_shard(last) else Replicate()
            for each in source.placements
        )
        nothing = source._local_tensor.new_empty(0, dtype=example.dtype)
        # With no cycle, it is freed as soon as its tensor is.
        run: Any = weakref.WeakMethod(self._run)
        super().__init__(
            nothing, source.device_mesh, () if is_piece else self.rows, make=lambda: run()()
        )
        # Copies, since an optimizer may change the weights before the logits are read.
        self._weights = [each.detach().clone() for each in weights]
        self._head, self._source = head, source
        kind = nothing.device.type
        self._autocast = kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)

    def _run(self) -> None:
        group_of(self.mesh).meet("reads logits that were left out", key_of(self._source.shape))
        with torch.no_grad(), torch.autocast(*self._autocast):
            rows = layouts.piece_of(self._source.redistribute(placements=self.rows))
            weights = [x.full_tensor() if isinstance(x, DTensor) else x for x in self._weights]
            self.piece = self._head.run(rows, weights)
        self.make, self._source, self._weights = None, None, []

    def to_tensor(self) -> Any:
        """A held tensor, or for a piece the DTensor around it."""
        shape = [*self._source.shape[:-1], self._weights[0].shape[0]]
        if self.placements:
            return Held.of(self, shape)
        own = [*self._source._local_tensor.shape[:-1], shape[-1]]
        return layouts.to_dtensor(Held.of(self, own), self.mesh, self.rows, shape)
