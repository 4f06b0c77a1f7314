"""PyTorch's modules, through torch.export and torch-mlir."""

import inspect
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree
from torch_mlir import fx
from torch_mlir.compiler_utils import TorchMlirCompilerError

from ._arrays import Array
from ._native import Error
from ._program import Convention
from ._source import Source
from ._torch_ops import trace

_PLAIN = (type(None), bool, int, float, complex, str, torch.dtype, torch.device)


class _Leaves:
    """A structure of tensors and plain values. The latter are fixed when the module is exported."""

    def __init__(self, structure: Any, what: str) -> None:
        leaves, self._tree = _pytree.tree_flatten(structure)
        for leaf in leaves:
            if not isinstance(leaf, (torch.Tensor, *_PLAIN)):
                hint = "; give it use_cache=False" if "Cache" in type(leaf).__name__ else ""
                raise TypeError(
                    f"the {what} of a module must be tensors, plain values or containers of them, "
                    f"not {type(leaf).__name__}{hint}"
                )
        self._count = len(leaves)
        self._plain = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, _PLAIN)}

    @staticmethod
    def tensors(structure: Any) -> list[Any]:
        return [leaf for leaf in _pytree.tree_leaves(structure) if isinstance(leaf, torch.Tensor)]

    def fill(self, tensors: Sequence[Any]) -> Any:
        rest = iter(tensors)
        return self._tree.unflatten(
            [self._plain[i] if i in self._plain else next(rest) for i in range(self._count)]
        )


class _Inputs:
    """Matches a call's inputs to the examples by their paths from the parameters of `forward`."""

    def __init__(self, module: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._signature = inspect.signature(module.forward)
        bound = self._signature.bind(*args, **kwargs)
        self.examples = bound.args, bound.kwargs
        named = self._name(bound)
        self.names = [name for name, leaf in named.items() if isinstance(leaf, torch.Tensor)]
        self._fixed = {name: leaf for name, leaf in named.items() if name not in self.names}

    @staticmethod
    def _name(bound: inspect.BoundArguments) -> dict[str, Any]:
        return {
            ".".join(_pytree.keystr((key,)).strip("[].'") for key in path): leaf
            for path, leaf in _pytree.tree_flatten_with_path(dict(bound.arguments))[0]
        }

    def flatten(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        if not kwargs and all(hasattr(each, "__dlpack__") for each in args):
            return args
        named = self._name(self._signature.bind_partial(*args, **kwargs))
        for name in named.keys() - set(self.names):
            if name not in self._fixed and named[name] is not None:
                raise TypeError(f"the module was compiled for {', '.join(self.names)}, not {name}")
            fixed = self._fixed.get(name)
            if not isinstance(named[name], _PLAIN) or named[name] != fixed:
                raise ValueError(f"the module was compiled for {name}={fixed!r}")
        return [named[name] for name in self.names if name in named]


def _check(exported: Any) -> None:
    if changed := exported.graph_signature.user_inputs_to_mutate:
        raise ValueError(
            f"the module changes {len(changed)} of its buffers or inputs; is it in eval() mode?"
        )
    for node in exported.graph.nodes:
        tags = getattr(node.target, "tags", ())
        if torch.Tag.nondeterministic_seeded in tags:
            raise ValueError(
                f"the module draws random numbers ({node.target}); is it in eval() mode?"
            )
        # torch-mlir never finishes on some of these.
        sizes = (size for each in _Leaves.tensors(node.meta.get("val")) for size in each.shape)
        if torch.Tag.dynamic_output_shape in tags and not all(type(size) is int for size in sizes):
            raise ValueError(
                f"the module makes a tensor whose size depends on data ({node.target})"
            )


def _lower(exported: Any, name: str) -> str:
    try:
        lowered = fx.export_and_import(
            exported, output_type="linalg-on-tensors", decomposition_table={}
        )
    except TorchMlirCompilerError as error:
        raw = str(fx.export_and_import(exported, decomposition_table={}))
        unknown = sorted(set(re.findall(r'torch\.operator "torch\.([^"]+)"', raw)))
        why = f"it lacks {', '.join(unknown)}" if unknown else "it has printed why"
        raise Error(f"torch-mlir cannot lower {name}: {why}") from error
    # strew reads torch-mlir's own ops only in the generic form.
    is_foreign = "tm_tensor." in lowered.operation.get_asm(large_resource_limit=0)
    text: str = lowered.operation.get_asm(print_generic_op_form=is_foreign, enable_debug_info=True)
    return text


def _aliases(module: Any) -> dict[str, str]:
    """The first name of each tied tensor, by its others."""
    first: dict[int, str] = {}
    everything = (
        *module.named_parameters(remove_duplicate=False),
        *module.named_buffers(remove_duplicate=False),
    )
    names = {name: first.setdefault(id(tensor), name) for name, tensor in everything}
    return {name: primary for name, primary in names.items() if name != primary}


def export(module: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Source:
    """Parameters and buffers become the first arguments; torch-mlir would make them constants."""
    state = dict(module.named_parameters()) | dict(module.named_buffers())
    weights = {name: tensor.detach() for name, tensor in state.items()}
    inputs = _Inputs(module, args, kwargs)
    given = _Leaves(inputs.examples, "example inputs")
    # Copies, or torch.export would take an example that is given twice for one input.
    examples = [each.detach().clone() for each in _Leaves.tensors(inputs.examples)]
    traces: list[tuple[_Leaves, list[Any]]] = []

    class Flat(torch.nn.Module):  # type: ignore[misc]
        def forward(self, *flat: Any) -> Any:
            named = dict(zip(weights, flat, strict=False))
            outputs = torch.func.functional_call(module, named, *given.fill(flat[len(named) :]))
            tensors = _Leaves.tensors(outputs)
            traces.append((_Leaves(outputs, "outputs"), [each.dtype for each in tensors]))
            return tuple(tensors)

    # Fused attention lays its result out in a way that its decomposition does not.
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # From within PyTorch.
        exported = trace(Flat(), (*weights.values(), *examples))
    _check(exported)
    outputs, dtypes = traces[-1]

    def unflatten(flat: list[Array]) -> Any:
        pairs = zip(flat, dtypes, strict=True)
        return outputs.fill([a.view(np.uint8) if d == torch.uint8 else a for a, d in pairs])

    name = type(module).__name__
    return Source(
        _lower(exported, name).encode(),
        f"<{name}>",
        [*weights, *(f"forward.{each}" if each in weights else each for each in inputs.names)],
        weights,
        Convention(inputs.flatten, unflatten),
        _aliases(module),
    )
