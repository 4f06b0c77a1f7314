"""PyTorch's ops that torch-mlir lowers badly or not at all, in terms of those that it does."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree
from torch_mlir.extras.fx_decomp_util import get_decomposition_table


def _scan(combine: Callable[[Any, Any], Any], identity: int) -> Callable[..., Any]:
    """In each step, an element takes in the one twice as far before it."""

    def scan(x: Any, dim: int, dtype: Any = None) -> Any:
        dtype = dtype or (x.dtype if x.is_floating_point() or x.is_complex() else torch.int64)
        x = x.to(dtype)
        if dtype in (torch.float16, torch.bfloat16):
            x = x.float()
        length = x.shape[dim] if x.dim() else 1
        for step in range(max(length - 1, 0).bit_length()):
            start = torch.full_like(x.narrow(dim, 0, 2**step), identity)
            x = combine(x, torch.cat([start, x.narrow(dim, 0, length - 2**step)], dim))
        return x.to(dtype).clone(memory_format=torch.contiguous_format)

    return scan


def _histc(x: Any, bins: int = 100, min: float = 0, max: float = 0) -> Any:
    if min == max:
        return NotImplemented
    flat = x.reshape(-1, 1)
    index = ((flat - min) * bins / (max - min)).long().clamp(max=bins - 1)
    return ((flat >= min) & (flat <= max) & (index == torch.arange(bins))).sum(0).to(x.dtype)


def _grouped_mm(rows: Any, weights: Any, offs: Any = None, *rest: Any, **named: Any) -> Any:
    """Every group multiplies every row, since which rows are its own is known only at run time."""
    given = [each for each in (*rest, *named.values()) if each is not None]
    if (rows.dim(), weights.dim()) != (2, 3) or offs is None or given:
        return NotImplemented
    group = (torch.arange(len(rows)) >= offs[:, None]).sum(0)
    is_own = group == torch.arange(len(weights))[:, None]
    return torch.where(is_own[..., None], rows.expand(len(weights), -1, -1) @ weights, 0).sum(0)


def _stable_sort(x: Any, *, stable: bool | None, dim: int = -1, descending: bool = False) -> Any:
    """strew sorts stably in any case."""
    return torch.ops.aten.sort.default(x, dim, descending)


def _index_put(x: Any, indices: Any, values: Any, accumulate: bool = False) -> Any:
    """`x[mask] = number` needs no list of the mask's positions, whose length depends on data."""
    mask = indices[0]
    if len(indices) != 1 or mask is None or mask.dtype != torch.bool or values.numel() != 1:
        return NotImplemented
    mask = mask.reshape(*mask.shape, *[1] * (x.dim() - mask.dim()))
    value = values.reshape(()).to(x.dtype)
    return torch.where(mask, x + value if accumulate else value, x)


def _search(sign: int, *, gives_value: bool) -> Callable[..., Any]:
    """In PyTorch the first NaN wins, and in torch-mlir's argmax none does."""

    def search(x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
        if not x.is_floating_point() or x.dtype == torch.float64 or x.dim() == 0:
            return NotImplemented
        # A wider type has room for NaN above the infinity of the narrower.
        key = (sign * x.double()).clamp(max=torch.finfo(torch.float64).max)
        key = torch.where(x.isnan(), torch.inf, key)
        if dim is None:
            return key.reshape(-1).max(0)[1].reshape([1] * x.dim() if keepdim else [])
        best, position = key.max(dim, keepdim)
        value = torch.where(best == torch.inf, torch.nan, sign * best).to(x.dtype)
        return (value, position) if gives_value else position

    return search


def _decompositions() -> dict[Any, Callable[..., Any]]:
    aten = torch.ops.aten
    table: dict[Any, Callable[..., Any]] = get_decomposition_table() | {
        aten.cumsum.default: _scan(torch.add, 0),
        aten.cumprod.default: _scan(torch.mul, 1),
        aten.histc.default: _histc,
        aten.index_put.default: _index_put,
        aten.argmax.default: _search(1, gives_value=False),
        aten.argmin.default: _search(-1, gives_value=False),
        aten.max.dim: _search(1, gives_value=True),
        aten.min.dim: _search(-1, gives_value=True),
        aten.sort.stable: _stable_sort,
    }
    # Hugging Face's mixtures of experts use one or the other.
    for space, name in (aten, "_grouped_mm"), (torch.ops.transformers, "grouped_mm_fallback"):
        if hasattr(space, name):
            table[getattr(space, name).default] = _grouped_mm
    return table


def _is_bytes(value: Any) -> bool:
    return bool(torch.is_tensor(value) and value.dtype == torch.uint8)


class _Widener(torch.fx.Interpreter):  # type: ignore[misc]
    """torch-mlir takes uint8 for signed, or crashes. So ops get it as int32, and give it so."""

    def run_node(self, node: Any) -> Any:
        reinterprets = node.target is torch.ops.aten.view.dtype
        if reinterprets or not isinstance(node.target, torch._ops.OpOverload):
            return super().run_node(node)
        if node.target is torch.ops.aten._assert_tensor_metadata.default:
            return None

        def widen(value: Any) -> Any:
            if value is torch.uint8:
                return torch.int32
            return value.int() & 255 if _is_bytes(value) else value

        def narrow(result: Any, due: Any) -> Any:
            return result.to(torch.uint8) if _is_bytes(due) else result

        args, kwargs = _pytree.tree_map(widen, self.fetch_args_kwargs_from_env(node))
        result, due = node.target(*args, **kwargs), node.meta.get("val")
        if isinstance(result, tuple | list):
            return list(map(narrow, result, due))
        return narrow(result, due)


def trace(module: Any, examples: tuple[Any, ...]) -> Any:
    """Exports a module from tensors to tensors, in ops that torch-mlir gets right."""
    exported = torch.export.export(module, examples).run_decompositions(_decompositions())
    values = _pytree.tree_leaves([node.meta.get("val") for node in exported.graph.nodes])
    if not any(map(_is_bytes, values)) or exported.graph_signature.user_inputs_to_mutate:
        return exported
    widener = _Widener(exported.module(check_guards=False))

    class Widened(torch.nn.Module):  # type: ignore[misc]
        def forward(self, *flat: Any) -> Any:
            return widener.run(*flat)

    return torch.export.export(Widened(), examples).run_decompositions(_decompositions())
