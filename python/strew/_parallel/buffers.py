"""The buffers that no checkpoint has, such as rotary frequencies, for a model on the meta device."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch


def compute(model: Any, lacking: Mapping[str, Any], device: Any) -> dict[int, Any]:
    """As transformers itself does it. They are given by the identity of those that they replace."""
    made = {}
    for name, buffer in lacking.items():
        path, _, key = name.rpartition(".")
        module, unset = model.get_submodule(path), math.nan if buffer.is_floating_point() else 77
        # A copy without parameters or children, so that nothing else is set anew.
        trial = module._replicate_for_data_parallel()
        trial._parameters = {
            n: each if each is None else torch.empty(each.shape, device="meta")
            for n, each in module._parameters.items()
        }
        trial._buffers = {
            n: each if each is None else torch.empty_like(each, device=device)
            for n, each in module._buffers.items()
        }
        value = trial._buffers[key].fill_(unset).clone()
        if hasattr(model, "_init_weights"):
            with torch.random.fork_rng([]):
                model._init_weights(trial)
        if value.numel() and trial._buffers[key].double().allclose(value.double(), equal_nan=True):
            raise ValueError(
                f"{name} is on the meta device, and no checkpoint has it; give it its values first"
            )
        made[id(buffer)] = trial._buffers[key]
    return made


def _to_empty(model: Any, names: Sequence[str], *, device: Any, recurse: bool = True) -> Any:
    type(model).to_empty(model, device=device, recurse=recurse)
    if recurse:
        unset = {name: model.get_buffer(name) for name in names}
        made = compute(model, unset, device)
        for buffer in unset.values():
            buffer.copy_(made[id(buffer)])
    return model


def keep_through_to_empty(model: Any) -> None:
    """`to_empty` and then a checkpoint would leave them unset, and the results wrong."""
    saved = model.state_dict().keys()
    names = [name for name, each in model.named_buffers() if each.is_meta and name not in saved]
    if names and hasattr(model, "_init_weights"):
        model.to_empty = functools.partial(_to_empty, model, names)
