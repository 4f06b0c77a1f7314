"""transformers stores some tensors under other names than its models have, and experts one by one."""

import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import torch


class _Joined:
    """Stored tensors, stacked or concatenated. Like them, it reads only what it is indexed with."""

    def __init__(self, parts: Sequence[Any], dim: int, stacks: bool) -> None:
        self._parts, self._dim, self._stacks = parts, dim, stacks
        self._sizes = [1 if stacks else each.get_shape()[dim] for each in parts]

    def get_shape(self) -> list[int]:
        shape, dim = self._parts[0].get_shape(), self._dim
        return [*shape[:dim], sum(self._sizes), *shape[dim + (not self._stacks) :]]

    def __getitem__(self, box: Any) -> Any:
        box = [slice(0, size) for size in self.get_shape()] if box is ... else box
        dim, start, pieces = self._dim, 0, []
        for part, size in zip(self._parts, self._sizes, strict=True):
            own = slice(max(box[dim].start - start, 0), min(box[dim].stop - start, size))
            if own.start < own.stop:
                pieces.append(part[(*box[:dim], *[own][self._stacks :], *box[dim + 1 :])])
            start += size
        return (torch.stack if self._stacks else torch.cat)(pieces, dim)


def _in_numeric_order(name: str) -> list[Any]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]


def _join(converter: Any, by_pattern: Mapping[str, list[Any]]) -> Any:
    """None if that takes more than stacking and concatenating."""
    lists = [by_pattern.get(pattern, []) for pattern in converter.source_patterns]
    for operation in converter.operations if all(lists) else ():
        kind = type(operation).__name__
        if kind == "MergeModulelist":
            lists = [[_Joined(parts, operation.dim, stacks=True)] for parts in lists]
        elif kind == "Concatenate":
            lists = [[_Joined([x for parts in lists for x in parts], operation.dim, stacks=False)]]
        else:
            return None
    is_one = len(lists) == len(lists[0]) == len(converter.target_patterns) == 1
    return lists[0][0] if is_one else None


def as_model_has_them(model: Any, stored: Mapping[str, Any]) -> dict[str, Any]:
    """What `from_pretrained` would make of the stored tensors, as far as that only joins them."""
    transformers = sys.modules.get("transformers")
    if not transformers or not isinstance(model, transformers.PreTrainedModel):
        return {}
    from transformers import conversion_mapping, core_model_loading

    transforms = conversion_mapping.get_model_conversion_mapping(model)
    converters = [x for x in transforms if isinstance(x, core_model_loading.WeightConverter)]
    renamings = [x for x in transforms if isinstance(x, core_model_loading.WeightRenaming)]
    by_pattern = {pattern: each for each in converters for pattern in each.source_patterns}
    found, parts = {}, dict[str, dict[str, list[Any]]]()
    for key in sorted(stored, key=_in_numeric_order):
        name, pattern = core_model_loading.rename_source_key(key, renamings, converters)
        if pattern is None:
            found[name] = stored[key]
        else:
            parts.setdefault(name, {}).setdefault(pattern, []).append(stored[key])
    joined = {name: _join(by_pattern[next(iter(own))], own) for name, own in parts.items()}
    return found | {name: each for name, each in joined.items() if each is not None}
