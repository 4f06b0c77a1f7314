"""PyTorch's modules, through torch.export and torch-mlir."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree
from torch_mlir import fx
from torch_mlir.extras.fx_decomp_util import get_decomposition_table

from ._program import Convention
from ._source import Source


def _cumsum(x: Any, dim: int, dtype: Any = None) -> Any:
    """As a masked sum, since torch-mlir would leave an op of its own dialect."""
    x = x.to(dtype or (x.dtype if x.is_floating_point() else torch.int64))
    if x.dim() == 0:
        return x.clone()
    positions = torch.arange(x.shape[dim])
    terms = torch.where(positions <= positions[:, None], x.transpose(dim, -1).unsqueeze(-2), 0)
    return terms.sum(-1, dtype=x.dtype).transpose(dim, -1).contiguous()


def _input_names(module: Any, inputs: Sequence[Any]) -> list[str]:
    bound = inspect.signature(module.forward).bind(*inputs).arguments
    return [
        ".".join(_pytree.keystr((key,)).strip("[].'") for key in path)
        for path, _ in _pytree.tree_flatten_with_path(dict(bound))[0]
    ]


def export(module: Any, inputs: Sequence[Any]) -> Source:
    """Parameters and buffers become the first arguments; torch-mlir would make them constants."""
    state = dict(module.named_parameters()) | dict(module.named_buffers())
    weights = {name: tensor.detach() for name, tensor in state.items()}
    examples, input_tree = _pytree.tree_flatten(tuple(inputs))
    if not all(isinstance(example, torch.Tensor) for example in examples):
        raise TypeError("the example inputs of a module must be tensors, or containers of them")
    output_trees = []

    class Flat(torch.nn.Module):  # type: ignore[misc]
        def forward(self, *flat: Any) -> Any:
            named = dict(zip(weights, flat, strict=False))
            arguments = _pytree.tree_unflatten(flat[len(named) :], input_tree)
            outputs, tree = _pytree.tree_flatten(
                torch.func.functional_call(module, named, arguments)
            )
            output_trees.append(tree)
            return tuple(outputs)

    decompositions = get_decomposition_table() | {torch.ops.aten.cumsum.default: _cumsum}
    # Fused attention lays its result out in a way that its decomposition does not.
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH):
        exported = torch.export.export(Flat(), (*weights.values(), *examples))
        exported = exported.run_decompositions(decompositions)
    if changed := exported.graph_signature.user_inputs_to_mutate:
        raise ValueError(
            f"the module changes {len(changed)} of its buffers or inputs; is it in eval() mode?"
        )
    lowered = fx.export_and_import(
        exported, output_type="linalg-on-tensors", decomposition_table={}
    )
    return Source(
        str(lowered).encode(),
        f"<{type(module).__name__}>",
        [*weights, *_input_names(module, inputs)],
        weights,
        Convention(_pytree.tree_leaves, output_trees[-1].unflatten),
    )
