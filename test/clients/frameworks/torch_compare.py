"""Compiles a function of tensors, and compares it with eager PyTorch."""

import numpy as np
import strew
import torch
from torch.utils import _pytree

torch.manual_seed(0)


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def to_tensor(array):
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.astype(np.float32)).bfloat16()
    return torch.from_numpy(np.array(array))


def assert_same(actual, expected, **tolerances):
    """Names all results that differ."""
    faults = []
    named = _pytree.tree_flatten_with_path(expected)[0]
    for ours, (path, due) in zip(_pytree.tree_leaves(actual), named, strict=True):
        try:
            torch.testing.assert_close(to_tensor(ours), due.detach(), equal_nan=True, **tolerances)
        except AssertionError as fault:
            faults.append(f"{_pytree.keystr(path)}: {' '.join(str(fault).split())}")
    assert not faults, "\n".join(faults)


def divided(function, *inputs, dim=0, ranks=2, **options):
    """Ranks divide dimension `dim` of the first input."""
    placements = {"inputs.0": f"shard({dim})"} | options.pop("placements", {})
    model = Function(function).eval()
    return strew.compile(model, *inputs, mesh={"x": ranks}, placements=placements, **options)


def compare(function, *inputs, **options):
    """Checks that strew alone computes what PyTorch does."""
    program = divided(function, *inputs, **options)
    assert program.report["framework_ops"] == []
    assert_same(program(*inputs), Function(function).eval()(*inputs))
    return program
