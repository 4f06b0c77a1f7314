"""Gradients of ops, from their decompositions."""

from typing import Any

import torch

from .ops import Decomposition


def gradients(forward: Decomposition, grad: Any, *inputs: Any) -> Any:
    """Differentiates a decomposition."""
    with torch.enable_grad():
        leaves = [each.detach().requires_grad_() for each in inputs]
        return torch.autograd.grad(forward(*leaves), leaves, grad, materialize_grads=True)


def backward(forward: Decomposition) -> Decomposition:
    """For an op whose gradient takes the same arguments."""
    return lambda grad, x, *rest: gradients(lambda x: forward(x, *rest), grad, x)
