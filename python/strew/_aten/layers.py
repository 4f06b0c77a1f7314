"""Decompositions of layers, such as poolings and convolutions, and of their gradients."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch._decomp import decomposition_table

from .attention import group_heads
from .ops import Decomposition, Table, widen
from .tracing import aten

DECOMPOSITIONS = decomposes = Table()

# Takes a tensor, one of its dimensions and a value for what lies outside. That dimension then
# counts the windows, and a new last one runs through each of them.
type Windows = Callable[[Any, int, Any], Any]


def _each(option: Any, count: int) -> list[Any]:
    given = list(option) if isinstance(option, Sequence) else [option]
    return given * count if len(given) == 1 else given


def _pad(x: Any, dim: int, low: Any, high: Any, value: Any = 0) -> Any:
    return aten.constant_pad_nd(x, [0, 0] * (x.dim() - 1 - dim) + [low, high], value)


def _sliding(kernel: int, stride: int, padding: int, dilation: int, ceil_mode: bool) -> Windows:
    def take(x: Any, dim: int, outside: Any) -> Any:
        size, span, high = x.shape[dim], dilation * (kernel - 1) + 1, padding
        if ceil_mode:  # The last window may stick out, but must start in the input.
            last = -(-(size + 2 * padding - span) // stride) * stride
            last = torch.sym_min(last, (size + padding - 1) // stride * stride)
            high = torch.sym_max(padding, last + span - size - padding)
        return _pad(x, dim, padding, high, outside).unfold(dim, span, stride)[..., ::dilation]

    return take


def _adaptive(count: int) -> Windows:
    def take(x: Any, dim: int, outside: Any) -> Any:
        size = x.shape[dim]
        if isinstance(size, int) and size % count == 0:
            return x.unflatten(dim, (count, size // count)).movedim(dim + 1, -1)
        numbers = torch.arange(count)[:, None]
        at = numbers * size // count + torch.arange(size // count + 2)
        is_inside = at * count < (numbers + 1) * size
        taken = aten.index(x, [None] * dim + [at.clamp(max=size - 1)])
        is_inside = is_inside[(..., *[None] * (x.dim() - 1 - dim))]
        return torch.where(is_inside, taken, outside).movedim(dim + 1, -1)

    return take


def _slidings(
    count: int, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> list[Windows]:
    options = (_each(each, count) for each in (kernel, stride or kernel, padding, dilation))
    return [_sliding(k, s, p, d, ceil_mode) for k, s, p, d in zip(*options, strict=True)]


def _pool(x: Any, windows: Sequence[Windows], outside: Any, reduce: Any = None) -> Any:
    """Reduces the windows of each of the last dimensions in turn, or else keeps them all."""
    for dim, take in enumerate(windows, x.dim() - len(windows)):
        x = take(x, dim, outside)
        x = reduce(x, -1) if reduce else x
    return x


def _maxima(x: Any, windows: Sequence[Windows]) -> Any:
    """With their positions. Of equal elements the first wins, but of NaNs the last."""
    least = -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min
    best = _pool(x, windows, least, torch.amax)
    plane, within = x.shape[-len(windows) :], list(range(-len(windows), 0))
    nowhere = math.prod(plane)
    positions = _pool(torch.arange(nowhere).reshape(plane), windows, nowhere)
    elements = _pool(x, windows, least)
    is_best = elements == best[(..., *[None] * len(windows))]
    first = torch.where(is_best, positions, nowhere).amin(within)
    last_nan = torch.where(elements.isnan(), positions, -1).amax(within)
    return best, torch.where(best.isnan(), last_nan, first)


def _max_pool(
    count: int,
    x: Any,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Any:
    return _maxima(x, _slidings(count, kernel, stride, padding, dilation, ceil_mode))


def _max_pool_backward(count: int, grad: Any, x: Any, *rest: Any) -> Any:
    planes = torch.zeros_like(x).flatten(-count)
    return planes.scatter_add(-1, rest[-1].flatten(-count), grad.flatten(-count)).reshape(x.shape)


def _divide(sums: Any, counts: Any, dtype: Any) -> Any:
    return sums.div(counts, rounding_mode=None if dtype.is_floating_point else "trunc").to(dtype)


def _avg_pool(
    count: int,
    x: Any,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: Any = None,
) -> Any:
    windows = _slidings(count, kernel, stride, padding, 1, ceil_mode)
    sums = _pool(widen(x), windows, 0, torch.sum)
    if divisor is None and counts_padding and not ceil_mode:
        divisor = math.prod(_each(kernel, count))
    elif divisor is None:
        ones = torch.ones(x.shape[-count:], dtype=sums.dtype)
        if counts_padding:  # But not what sticks out of it.
            ones = ones.new_ones(
                [n + 2 * p for n, p in zip(ones.shape, _each(padding, count), strict=True)]
            )
            windows = _slidings(count, kernel, stride, 0, 1, ceil_mode)
        divisor = _pool(ones, windows, 0, torch.sum)[tuple(map(slice, sums.shape[-count:]))]
    return _divide(sums, divisor, x.dtype)


def _adaptive_avg_pool(x: Any, sizes: Any) -> Any:
    windows = list(map(_adaptive, sizes))
    sums = _pool(widen(x), windows, 0, torch.sum)
    counts = torch.ones((), dtype=torch.long)
    for size, count in zip(x.shape[-len(sizes) :], sizes, strict=True):
        starts = torch.arange(count) * size
        counts = counts[..., None] * ((starts + size + count - 1) // count - starts // count)
    return _divide(sums, counts, x.dtype)


def _gradients(forward: Decomposition, grad: Any, *inputs: Any) -> Any:
    """Differentiates a decomposition."""
    with torch.enable_grad():
        leaves = [each.detach().requires_grad_() for each in inputs]
        return torch.autograd.grad(forward(*leaves), leaves, grad, materialize_grads=True)


def _backward(forward: Decomposition) -> Decomposition:
    """For an op whose gradient takes the same arguments."""
    return lambda grad, x, *rest: _gradients(lambda x: forward(x, *rest), grad, x)


def _adaptive_avg_pool_backward(count: int, grad: Any, x: Any) -> Any:
    return _backward(_adaptive_avg_pool)(grad, x, grad.shape[-count:])


def _upsample_backward(forward: Any, grad: Any, sizes: Any, shape: Any, *rest: Any) -> Any:
    return _backward(decomposition_table[forward])(grad, grad.new_zeros(shape), sizes, *rest)


for _n in 2, 3:
    decomposes(f"max_pool{_n}d_with_indices")(partial(_max_pool, _n))
    decomposes(f"adaptive_max_pool{_n}d")(lambda x, sizes: _maxima(x, list(map(_adaptive, sizes))))
    decomposes(f"max_pool{_n}d_with_indices_backward", f"adaptive_max_pool{_n}d_backward")(
        partial(_max_pool_backward, _n)
    )
    decomposes(f"avg_pool{_n}d")(partial(_avg_pool, _n))
    decomposes(f"avg_pool{_n}d_backward")(_backward(partial(_avg_pool, _n)))
    decomposes(f"_adaptive_avg_pool{_n}d")(_adaptive_avg_pool)
    decomposes(f"_adaptive_avg_pool{_n}d_backward")(partial(_adaptive_avg_pool_backward, _n))

for _n, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    for _kind in f"reflection_pad{_n}d", f"replication_pad{_n}d":
        decomposes(f"{_kind}_backward")(
            _backward(decomposition_table[getattr(aten, _kind).default])
        )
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
    return _gradients(lambda x, grid: sample(x, grid, *options[:-1]), grad, x, grid)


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
    options = (_each(each, count) for each in (stride, padding, dilation, output_padding))
    for dim, (step, margin, gap, extra) in enumerate(zip(*options, strict=True), 2):
        if step > 1:
            shape = [*x.shape[:dim], (x.shape[dim] - 1) * step + 1, *x.shape[dim + 1 :]]
            x = x.new_zeros(shape).slice_scatter(x, dim, step=step)
        reach = gap * (weight.shape[dim] - 1) - margin
        x = _pad(x, dim, reach, reach + extra)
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
