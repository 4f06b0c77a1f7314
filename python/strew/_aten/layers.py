"""Decompositions of layers, such as convolutions and resizings, and of their gradients."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._decomp import decomposition_table

from .attention import group_heads
from .gradients import backward, gradients
from .ops import Decomposition, Table, widen
from .pooling import each_of, pad
from .tracing import aten

DECOMPOSITIONS = decomposes = Table()


def _upsample_backward(forward: Any, grad: Any, sizes: Any, shape: Any, *rest: Any) -> Any:
    return backward(decomposition_table[forward])(grad, grad.new_zeros(shape), sizes, *rest)


for _n, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    for _kind in f"reflection_pad{_n}d", f"replication_pad{_n}d":
        decomposes(f"{_kind}_backward")(backward(decomposition_table[getattr(aten, _kind).default]))
    _kinds = ["upsample_nearest", "_upsample_nearest_exact", f"upsample_{_linear}"]
    for _kind in _kinds + ["upsample_bicubic"] * (_n == 2):
        _resize = getattr(aten, f"{_kind}{_n}d").default
        decomposes(f"{_kind}{_n}d_backward")(partial(_upsample_backward, _resize))


@decomposes("max_unpool2d", "max_unpool3d")
def _max_unpool(x: Any, positions: Any, sizes: Any, *_: Any) -> Any:
    count = len(sizes)
    planes = x.new_zeros([*x.shape[:-count], math.prod(sizes)])
    return planes.scatter(-1, positions.flatten(-count), x.flatten(-count)).unflatten(-1, sizes)


def _antialias(radius: int, x: Any, sizes: Any, aligns: bool, *factors: Any) -> Any:
    """A tent or a cubic filter, which widens as the image shrinks."""
    if not x.is_floating_point() or not all(type(n) is int for n in (*x.shape[2:], *sizes)):
        return NotImplemented
    y = widen(x)
    for dim, count, factor in zip((2, 3), sizes, (*factors, None, None), strict=False):
        if (size := x.shape[dim]) == count:
            continue
        scale = 1 / factor if factor else size / count
        if aligns:
            scale = (size - 1) / (count - 1) if count > 1 else 0
        width = max(scale, 1)
        centers = (torch.arange(count, dtype=y.dtype)[:, None] + 0.5) * scale
        first = (centers - radius * width + 0.5).long().clamp(min=0)
        at = first + torch.arange(2 * math.ceil(radius * width) + 1)
        is_inside = at < (centers + radius * width + 0.5).long().clamp(max=size)
        t = ((at - centers + 0.5) / width).abs().clamp(max=radius)
        cubic = torch.where(t < 1, (1.5 * t - 2.5) * t * t + 1, 2 - ((t - 5) * t + 8) * t / 2)
        weights = torch.where(is_inside, 1 - t if radius == 1 else cubic, 0)
        taken = y.movedim(dim, -1)[..., torch.where(is_inside, at, first).clamp(max=size - 1)]
        y = (taken * (weights / weights.sum(1, keepdim=True))).sum(-1).movedim(-1, dim)
    return y.to(x.dtype)


decomposes("_upsample_bilinear2d_aa")(partial(_antialias, 1))
decomposes("_upsample_bicubic2d_aa")(partial(_antialias, 2))


@decomposes("grid_sampler_2d_backward")
def _grid_sampler_backward(grad: Any, x: Any, grid: Any, *options: Any) -> Any:
    sample = decomposition_table[aten.grid_sampler_2d.default]
    return gradients(lambda x, grid: sample(x, grid, *options[:-1]), grad, x, grid)


@decomposes("_native_batch_norm_legit_no_training")
def _batch_norm(x: Any, weight: Any, bias: Any, mean: Any, variance: Any, *rest: Any) -> Any:
    """PyTorch's own goes by way of an op that is said to change the statistics."""
    normalize = decomposition_table[aten._native_batch_norm_legit.default]
    return normalize(x, weight, bias, mean, variance, False, *rest)


def _swap_channels(x: Any, groups: int) -> Any:
    """[groups * a, b, ...] as [groups * b, a, ...]."""
    return x.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)


@decomposes("convolution")
def _transposed_convolution(
    x: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Any:
    """A plain convolution of the input with zeros between its elements, and the kernel mirrored."""
    if not transposed:
        return NotImplemented
    count = x.dim() - 2
    options = (each_of(each, count) for each in (stride, padding, dilation, output_padding))
    for dim, (step, margin, gap, extra) in enumerate(zip(*options, strict=True), 2):
        if step > 1:
            shape = [*x.shape[:dim], (x.shape[dim] - 1) * step + 1, *x.shape[dim + 1 :]]
            x = x.new_zeros(shape).slice_scatter(x, dim, step=step)
        reach = gap * (weight.shape[dim] - 1) - margin
        x = pad(x, dim, reach, reach + extra)
    weight = _swap_channels(weight, groups).flip(list(range(2, x.dim())))
    return aten.convolution(x, weight, bias, [1], [0], dilation, False, [0], groups)


@decomposes("convolution_backward")
def _convolution_backward(
    grad: Any,
    x: Any,
    weight: Any,
    _bias_sizes: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    _output_padding: Any,
    groups: int,
    _wanted: Any,
) -> Any:
    def crop(full: Any, like: Any) -> Any:
        return full[tuple(map(slice, like.shape))]

    # The strides may have left some of the input out.
    extra = [0] if transposed else [each - 1 for each in stride]
    options = stride, padding, dilation, not transposed, extra, groups
    of_input = crop(aten.convolution(grad, weight, None, *options), x)
    # A convolution too, which sums over the batch, and in which stride and dilation swap roles.
    image, kernel = (grad, x) if transposed else (x, grad)
    image = _swap_channels(image.transpose(0, 1), groups).transpose(0, 1)
    options = dilation, padding, stride, False, [0], groups
    of_weight = aten.convolution(image, kernel.transpose(0, 1), None, *options).transpose(0, 1)
    return of_input, crop(of_weight, weight), grad.sum([0, *range(2, grad.dim())])


def _added_product(multiply: Callable[[Any, Any], Any]) -> Decomposition:
    def add(start: Any, a: Any, b: Any, *, beta: Any = 1, alpha: Any = 1) -> Any:
        dtype = a.dtype
        if not (dtype.is_floating_point or dtype.is_complex):
            alpha, beta = int(alpha), int(beta)
        # A product that is scaled may fit a narrow type only afterwards.
        product = multiply(a, b) if alpha == 1 else multiply(widen(a), widen(b)) * alpha
        return (product.add(start, alpha=beta) if beta != 0 else product).to(dtype)

    return add


decomposes("addmm")(_added_product(torch.mm))
decomposes("addmv")(_added_product(torch.mv))
decomposes("baddbmm")(_added_product(torch.bmm))
decomposes("addbmm")(_added_product(lambda a, b: torch.bmm(widen(a), widen(b)).sum(0)))


@decomposes("_trilinear")
def _trilinear(a: Any, b: Any, c: Any, *lists: Any) -> Any:
    factors = [widen(each) for each in (a, b, c)]
    for position, dims in enumerate(lists[:3]):
        for dim in sorted(dims):
            factors[position] = factors[position].unsqueeze(dim)
    product = factors[0] * factors[1] * factors[2]
    return (product.sum(lists[3]) if lists[3] else product).to(a.dtype)


@decomposes("_grouped_mm", "transformers::grouped_mm_fallback")
def _grouped_mm(a: Any, b: Any, offs: Any = None, *rest: Any, **named: Any) -> Any:
    if offs is None or any(each is not None for each in (*rest, *named.values())):
        return NotImplemented
    if (a.dim(), b.dim()) == (2, 2):
        return torch.ops.strew.grouped_matmul_grad(a.T, b, offs)
    return torch.ops.strew.grouped_matmul(a, b, offs) if a.dim() < b.dim() else NotImplemented


@decomposes("_scaled_dot_product_flash_attention_for_cpu")
def _flash_attention(
    q: Any,
    k: Any,
    v: Any,
    _dropout: float = 0,
    causal: bool = False,
    *,
    attn_mask: Any = None,
    scale: Any = None,
) -> Any:
    q, mask = group_heads(q, k, attn_mask)
    return [x.flatten(1, 2) for x in torch.ops.strew.attend(q, k, v, mask, None, causal, scale)]


@decomposes("_scaled_dot_product_flash_attention_for_cpu_backward")
def _flash_attention_backward(
    dy: Any, q: Any, k: Any, v: Any, *rest: Any, attn_mask: Any = None, scale: Any = None
) -> Any:
    y, lse, _dropout, causal = rest
    q, mask, y, lse, dy = group_heads(q, k, attn_mask, y, lse[..., None], dy)
    dq, dk, dv = torch.ops.strew.attend_backward(
        q, k, v, mask, None, causal, scale, y, lse[..., 0], dy, False
    )
    return dq.flatten(1, 2), dk, dv
