"""What a layout means for a model's tensors.

On tp, the last matrix of a module that has several is cut along its inputs, and all others along
their outputs. fsdp, ep and cp cut the other dimension. A parameter of three dimensions is a matrix
for each expert, and ep divides those.
"""

import re
from collections.abc import Iterator
from typing import Any

import torch
import transformers

from .layout import Layout

# The sharding of what a matrix gives that is cut along its outputs.
_FEATURES = "#features"
_TOKENS = {"dp": "shard(0)", "fsdp": "shard(0)", "ep": "shard(0)", "cp": "shard(1)"}

_OPS = torch.library.Library("strew", "FRAGMENT")
_OPS.define("redistribute(Tensor tensor, str sharding) -> Tensor")
torch.library.register_fake("strew::redistribute", lambda x, _: torch.empty_like(x), lib=_OPS)
torch.library.register_autograd(
    "strew::redistribute",
    lambda _, gradient: (torch.ops.strew.redistribute(gradient, _FEATURES), None),
    lib=_OPS,
)


def _spell(layout: Layout, **given: str) -> str:
    return ", ".join(given.get(axis, "?" if axis == "pp" else "replicate") for axis in layout.mesh)


def _matrices(model: Any) -> Iterator[tuple[Any, bool]]:
    """Each module whose weight is a matrix, and whether tp cuts that along its inputs."""
    for parent in model.modules():
        found = [x for x in parent.children() if getattr(getattr(x, "weight", 0), "ndim", 0) == 2]
        for each in found:
            is_table = isinstance(each, torch.nn.Embedding)
            yield each, each is found[-1] and len(found) > 1 and not is_table


def count_experts(model: Any) -> int:
    return max((len(each) for each in model.parameters() if each.ndim == 3), default=1)


def placements_of(model: Any, layout: Layout) -> dict[str, str]:
    """As `strew.parallelize` takes them."""
    cuts = {
        each.weight: int(isinstance(each, transformers.Conv1D)) ^ along_inputs
        for each, along_inputs in _matrices(model)
        if layout.tp > 1
    }
    placements = dict.fromkeys(("input_ids", "labels"), _spell(layout, **_TOKENS, pp="replicate"))
    for name, tensor in model.named_parameters():
        on_tp = f"shard({cuts[tensor]})" if tensor in cuts else "?"
        other = f"shard({1 - cuts.get(tensor, 1)})"
        pattern = re.sub(r"\.\d+\.", ".*.", name)
        if tensor.ndim == 3:
            placements[pattern] = _spell(
                layout, ep="shard(0)", fsdp="shard(1)", cp="shard(1)", tp="?"
            )
        elif tensor.ndim:
            placements[pattern] = _spell(layout, fsdp=other, ep=other, cp=other, tp=on_tp)
    return placements


def _mark(_module: Any, _inputs: Any, result: Any) -> Any:
    is_of_tokens = torch.is_tensor(result) and result.ndim == 3
    return torch.ops.strew.redistribute(result, _FEATURES) if is_of_tokens else result


def mark_activations(model: Any) -> None:
    """Left to itself, the planner would use each axis as it likes, whatever its name."""
    for each, along_inputs in _matrices(model):
        if not along_inputs and not isinstance(each, torch.nn.Embedding):
            each.register_forward_hook(_mark)


def describe(layout: Layout) -> str:
    """The MLIR that a graph with marked activations needs before it."""
    axes = ", ".join(f"{axis} = {size}" for axis, size in layout.mesh.items())
    features = _spell(layout, **_TOKENS, tp="shard(2)")
    return f"{_FEATURES} = #strew.sharding<@mesh, [{features}]>\nstrew.mesh @mesh [{axes}]"
