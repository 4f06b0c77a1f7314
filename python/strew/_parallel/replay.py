"""Runs a graph of Dynamo's on whole fake tensors, in a way that its gradient can be traced too."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from .._aten import tracing
from .._aten.draws import Draws

_OPS = torch.library.Library("strew", "FRAGMENT")
_OPS.define("barrier(Tensor[] tensors) -> Tensor[]")
torch.library.register_fake("strew::barrier", lambda xs: list(map(torch.empty_like, xs)), lib=_OPS)

# The names under which Dynamo records DTensor's methods.
_ONLY_MOVE = ("prim_redistribute", "redistribute", "full_tensor")
_ON_PIECES = ("prim_to_local", "to_local", "prim from_local", "from_local")


def _module_path(source: str) -> str:
    """`L['module']._modules['layers'][0].mlp` becomes `layers.0.mlp`."""
    steps = [x for x in re.findall(r"\w+", source) if x not in ("getattr", "_modules", "__self__")]
    return ".".join(steps[2:])


class Replay(tracing.Replay):
    def __init__(self, module: Any, locator: tracing.Locator, draws: Draws, prefix: str) -> None:
        super().__init__(module, locator)
        self.draws, self._prefix = draws, prefix

    def within(self, module: Any) -> "Replay":
        return Replay(module, self.locator, self.draws, self._prefix)

    def place_of(self, node: Any) -> tracing.Place:
        place = tracing.recorded_place(node)
        path = ".".join(filter(None, (self._prefix, _module_path(place.module))))
        return dataclasses.replace(place, module=path)

    def run_node(self, node: Any) -> Any:
        # A weight that is stored wider than it is used is converted at its first use.
        for source in node.all_input_nodes:
            given, example = self.env[source], source.meta.get("example_value")
            if (
                source.op == "placeholder"
                and torch.is_tensor(given)
                and given.dtype != getattr(example, "dtype", given.dtype)
            ):
                self.locator.place_new_nodes()
                self.locator.replayed = self.place_of(node)
                self.env[source] = given.to(example.dtype)
        name = node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
        if node.op.startswith("call") and name in _ON_PIECES:
            raise self.place_of(node).refuse(
                "works on a rank's own piece, but strew compiles code on whole tensors; "
                "call it outside the compiled function"
            )
        if node.op.startswith("call") and name in _ONLY_MOVE:
            source = node.args[0]
            if isinstance(source.meta.get("example_value"), DTensor):
                return self.env[source].view_as(self.env[source])
        try:
            result = super().run_node(node)
        except NotImplementedError as lack:
            raise self.place_of(node).refuse(str(lack)) from None
        for each in tracing.tensors(result):
            if each.grad_fn:
                each.grad_fn.register_prehook(self._enter_gradient(self.place_of(node)))
        return result

    def _enter_gradient(self, place: tracing.Place) -> Any:
        def hook(_: Any) -> None:
            self.locator.place_new_nodes()
            self.locator.replayed = dataclasses.replace(place, op=f"gradient of {place.op}")

        return hook

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target is torch.ops.higher_order.tag_activation_checkpoint:
            return _Recomputed.apply(self.within(args[0]), *args[1:])
        if target is torch.ops.higher_order.wrap:
            return self.within(args[0]).run(*args[1:])
        return super().call_function(target, args, kwargs)


class _Recomputed(torch.autograd.Function):  # type: ignore[misc]
    """`torch.utils.checkpoint`. A barrier keeps the compiler from sharing the two computations."""

    @staticmethod
    def forward(context: Any, replay: Replay, *args: Any) -> Any:
        kind = tracing.tensors(args)[0].device.type
        context.autocast = kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)
        context.replay, context.args, context.stream = replay, args, replay.draws.stream
        context.set_materialize_grads(False)
        results = tuple(replay.run(*args))
        examples = replay.graph.output_node().args[0]
        context.mark_non_differentiable(
            *(
                result
                for result, node in zip(results, examples, strict=True)
                if torch.is_tensor(result) and not node.meta["example_value"].requires_grad
            )
        )
        return results

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        replay, given = context.replay, [*context.args, *gradients]
        passed = iter(torch.ops.strew.barrier(tracing.tensors(given)))
        given = [next(passed) if torch.is_tensor(each) else each for each in given]
        args, needs = given[: len(context.args)], context.needs_input_grad[1:]
        leaves = [each.requires_grad_() for each, need in zip(args, needs, strict=True) if need]
        later, replay.draws.stream = replay.draws.stream, context.stream
        with torch.enable_grad(), torch.autocast(*context.autocast), replay.locator:
            results = replay.run(*args)
        replay.draws.stream = later
        found = iter(differentiate(results, given[len(args) :], leaves))
        return None, *(next(found) if need else None for need in needs)


def differentiate(results: Sequence[Any], tangents: Sequence[Any], leaves: Sequence[Any]) -> Any:
    """A gradient for each leaf, or None where no result that has a tangent depends on it."""
    pairs = [
        (result, tangent)
        for result, tangent in zip(results, tangents, strict=True)
        if tangent is not None and result.requires_grad
    ]
    if not pairs or not leaves:
        return [None] * len(leaves)
    roots, seeds = zip(*pairs, strict=True)
    with torch.autocast(roots[0].device.type, enabled=False):
        return torch.autograd.grad(roots, leaves, seeds, allow_unused=True)
