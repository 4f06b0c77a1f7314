"""scaled_dot_product_attention as an op that keeps its form in the gradient, and under dropout."""

import math
from typing import Any

import torch

# The operands and results of `strew.attention`. `factors` multiplies the weights, as dropout does.
_OPS = torch.library.Library("strew", "FRAGMENT")
_OPERANDS = "Tensor q, Tensor k, Tensor v, Tensor? mask, Tensor? factors, bool causal, float? scale"
_OPS.define(f"attend({_OPERANDS}) -> (Tensor, Tensor)")
_OPS.define(
    f"attend_backward({_OPERANDS}, Tensor y, Tensor lse, Tensor dy, bool of_mask) -> Tensor[]"
)


def _score_type(q: Any) -> Any:
    return torch.promote_types(q.dtype, torch.float32)


def _attend(q: Any, _k: Any, v: Any, *_: Any) -> Any:
    rows = q.shape[:-1]
    return q.new_empty([*rows, v.shape[-1]]), q.new_empty(rows, dtype=_score_type(q))


def _attend_backward(q: Any, k: Any, v: Any, mask: Any, *rest: Any) -> Any:
    return [each.new_empty(each.shape) for each in (q, k, v, mask)[: 4 if rest[-1] else 3]]


torch.library.register_fake("strew::attend", _attend, lib=_OPS)
torch.library.register_fake("strew::attend_backward", _attend_backward, lib=_OPS)


class _Attention(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, *operands: Any) -> Any:
        y, lse = torch.ops.strew.attend(*operands)
        context.save_for_backward(*operands[:5], y, lse)
        context.options = operands[5:]
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(context: Any, dy: Any) -> Any:
        *operands, y, lse = context.saved_tensors
        gradients = torch.ops.strew.attend_backward(
            *operands, *context.options, y, lse, dy, context.needs_input_grad[3]
        )
        return *gradients, *[None] * (7 - len(gradients))


def group_heads(q: Any, k: Any, *alike: Any) -> list[Any]:
    """`q`, and others with its heads, with a dimension for the heads that share one of `k`."""
    heads, shared = q.shape[-3], k.shape[-3]

    def split(x: Any) -> Any:
        if x is None or x.dim() < 3:
            return x
        return x.unflatten(-3, (shared, heads // shared) if x.shape[-3] == heads else (1, 1))

    return [split(each) for each in (q, *alike)]


class Repeats:
    """Sees keys and values being repeated for each head of queries, as transformers does it."""

    def __init__(self) -> None:
        # By the identity of a tensor, which the entry keeps alive: what it was made from.
        self._sources: dict[int, tuple[Any, Any]] = {}

    def note(self, function: Any, args: Any, result: Any) -> None:
        if function is torch.Tensor.expand and args[0].dim() == result.dim() == 5:
            if all(args[0].shape[dim] == result.shape[dim] for dim in (0, 1, 3, 4)):
                self._sources[id(result)] = result, args[0]
        elif function in (torch.Tensor.reshape, torch.Tensor.view) and id(args[0]) in self._sources:
            wide, source = self._sources[id(args[0])]
            merges = wide.dim() == 5 and result.dim() == 4 and source.shape[2] == 1
            if merges and all(wide.shape[dim] == result.shape[dim] for dim in (0, -2, -1)):
                self._sources[id(result)] = result, source

    def undo(self, k: Any, v: Any) -> tuple[Any, Any]:
        sources = [self._sources.get(id(each), (None, None))[1] for each in (k, v)]
        if k.dim() != 4 or any(each is None for each in sources):
            return k, v
        # One that was changed in place since has values of its own.
        if k._version or v._version or sources[0].shape[1] != sources[1].shape[1]:
            return k, v
        return sources[0].squeeze(2), sources[1].squeeze(2)


def attend(
    repeats: Repeats,
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Any:
    """Takes the arguments of PyTorch's function."""
    q, (k, v), mask = query, repeats.undo(key, value), attn_mask
    if torch.is_autocast_enabled(q.device.type) and q.dtype != torch.float64:
        narrow = torch.get_autocast_dtype(q.device.type)
        q, k, v = (each.to(narrow) for each in (q, k, v))
        mask = mask.to(narrow) if mask is not None and mask.is_floating_point() else mask
    is_grouped = (enable_gqa or k is not key) and q.shape[-3] != k.shape[-3]
    if is_grouped and k.shape[-3] != v.shape[-3]:
        k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
        is_grouped = False
    own = 3 if is_grouped else 2
    batch = torch.broadcast_shapes(*(x.shape[:-own] for x in (q, k, v)))
    q, k, v = (x.expand(*batch, *x.shape[-own:]) for x in (q, k, v))
    factors = None
    if dropout_p:
        is_kept = torch.rand([*q.shape[:-1], k.shape[-2]], device=q.device) >= dropout_p
        factors = is_kept.to(_score_type(q)) * (1 / (1 - dropout_p) if dropout_p < 1 else 0)
    if is_grouped:
        q, mask, factors = group_heads(q, k, mask, factors)
    y = _Attention.apply(q, k, v, mask, factors, is_causal, scale)
    return y.flatten(-4, -3) if is_grouped else y


def can_attend(query: Any, *_: Any, **__: Any) -> bool:
    has_elements = math.prod(size for size in query.shape if type(size) is int) > 0
    return bool(query.is_floating_point() and query.itemsize > 1 and has_elements)
