"""Decompositions of poolings and their gradients."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import torch

from .gradients import backward
from .ops import Table, widen
from .tracing import aten

DECOMPOSITIONS = decomposes = Table()

# Up to so many taps are written out as pointwise ops, which take any layout.
_MOST_TAPS = 9

# Takes a tensor, one of its dimensions and a value for what lies outside. That dimension then
# counts the windows, and a new last one runs through each of them.
type Windows = Callable[[Any, int, Any], Any]


def each_of(option: Any, count: int) -> list[Any]:
    given = list(option) if isinstance(option, Sequence) else [option]
    return given * count if len(given) == 1 else given


def pad(x: Any, dim: int, low: Any, high: Any, value: Any = 0) -> Any:
    return aten.constant_pad_nd(x, [0, 0] * (x.dim() - 1 - dim) + [low, high], value)


def _sliding(kernel: int, stride: int, padding: int, dilation: int, ceil_mode: bool) -> Windows:
    def take(x: Any, dim: int, outside: Any) -> Any:
        size, span, high = x.shape[dim], dilation * (kernel - 1) + 1, padding
        if ceil_mode:  # The last window may stick out, but must start in the input.
            last = -(-(size + 2 * padding - span) // stride) * stride
            last = torch.sym_min(last, (size + padding - 1) // stride * stride)
            high = torch.sym_max(padding, last + span - size - padding)
        return pad(x, dim, padding, high, outside).unfold(dim, span, stride)[..., ::dilation]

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
    options = vars(_Geometry.of(count, kernel, stride, padding, dilation)).values()
    return [_sliding(k, s, p, d, ceil_mode) for k, s, p, d in zip(*options, strict=True)]


def _pool(x: Any, windows: Sequence[Windows], outside: Any, combine: Any = None) -> Any:
    """Reduces the windows of each of the last dimensions in turn, or else keeps them all."""
    for dim, take in enumerate(windows, x.dim() - len(windows)):
        x = take(x, dim, outside)
        x = combine(x, -1) if combine else x
    return x


def _least(x: Any) -> Any:
    return -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min


def _maxima(x: Any, windows: Sequence[Windows]) -> Any:
    """With their positions. Of equal elements the first wins, but of NaNs the last."""
    least = _least(x)
    best = _pool(x, windows, least, torch.amax)
    plane, within = x.shape[-len(windows) :], list(range(-len(windows), 0))
    nowhere = math.prod(plane)
    positions = _pool(torch.arange(nowhere).reshape(plane), windows, nowhere)
    elements = _pool(x, windows, least)
    is_best = elements == best[(..., *[None] * len(windows))]
    first = torch.where(is_best, positions, nowhere).amin(within)
    last_nan = torch.where(elements.isnan(), positions, -1).amax(within)
    return best, torch.where(best.isnan(), last_nan, first)


def _look_up(x: Any, indices: Sequence[Any]) -> Any:
    """Takes the last dimensions at a grid of indices, or at the nearest that there are."""
    sizes = x.shape[-len(indices) :]
    nearest = [at.clamp(0, size - 1) for at, size in zip(indices, sizes, strict=True)]
    return aten.index(x, [None] * (x.dim() - len(indices)) + nearest)


def _grid(sizes: Sequence[Any]) -> list[Any]:
    return [torch.arange(n)[(..., *[None] * (len(sizes) - 1 - i))] for i, n in enumerate(sizes)]


def _flat(indices: Sequence[Any], sizes: Sequence[Any]) -> Any:
    position = 0
    for at, size in zip(indices, sizes, strict=True):
        position = position * size + at
    return position


def _is_inside(indices: Sequence[Any], sizes: Sequence[Any]) -> Any:
    pairs = zip(indices, sizes, strict=True)
    return reduce(operator.and_, ((at >= 0) & (at < size) for at, size in pairs))


@dataclass
class _Geometry:
    """A pooling's options, with a number for each dimension."""

    kernel: list[int]
    stride: list[int]
    padding: list[int]
    dilation: list[int]

    @staticmethod
    def of(count: int, kernel: Any, stride: Any, padding: Any, dilation: Any) -> "_Geometry":
        return _Geometry(
            *(each_of(x, count) for x in (kernel, stride or kernel, padding, dilation))
        )

    def taps(self, x: Any, pooled: Sequence[Any], outside: Any) -> list[Any]:
        """For each tap in turn, the element that every window has there."""
        spans = [(count - 1) * s + 1 for count, s in zip(pooled, self.stride, strict=True)]
        margins: list[Any] = []
        numbers = x.shape[-len(pooled) :], spans, self.kernel, self.padding, self.dilation
        for size, span, k, p, d in zip(*numbers, strict=True):
            margins[:0] = p, torch.sym_max(0, span + d * (k - 1) - size - p)
        x, taps = aten.constant_pad_nd(x, margins, outside), []
        for tap in itertools.product(*map(range, self.kernel)):
            each = zip(tap, self.dilation, spans, self.stride, strict=True)
            taps.append(x[(..., *(slice(t * d, t * d + span, s) for t, d, span, s in each))])
        return taps

    def overlaps(self) -> list[int]:
        """The most windows that an element can be in."""
        numbers = zip(self.kernel, self.stride, self.dilation, strict=True)
        return [d * (k - 1) // s + 1 for k, s, d in numbers]

    def windows(self, plane: Sequence[Any]) -> Iterator[list[Any]]:
        """For every element, the last window that starts no later, and then those before."""
        for back in itertools.product(*map(range, self.overlaps())):
            numbers = zip(_grid(plane), back, self.stride, self.padding, strict=True)
            yield [(at + p) // s - b for at, b, s, p in numbers]


def _positions_by_tap(x: Any, best: Any, geometry: _Geometry) -> Any:
    """Those of `_maxima`."""
    plane, pooled = (each.shape[-len(geometry.kernel) :] for each in (x, best))
    nowhere = math.prod(plane)
    elements = geometry.taps(x, pooled, _least(x))
    positions = geometry.taps(_flat(_grid(plane), plane), pooled, nowhere)
    taps = list(zip(elements, positions, strict=True))
    first = reduce(torch.minimum, (torch.where(each == best, at, nowhere) for each, at in taps))
    last_nan = reduce(torch.maximum, (torch.where(each.isnan(), at, -1) for each, at in taps))
    return torch.where(best.isnan(), last_nan, first)


def _max_pool(
    count: int,
    x: Any,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Any:
    best, positions = _maxima(x, _slidings(count, kernel, stride, padding, dilation, ceil_mode))
    geometry = _Geometry.of(count, kernel, stride, padding, dilation)
    if math.prod(geometry.kernel) <= _MOST_TAPS:
        positions = _positions_by_tap(x, best, geometry)
    return best, positions


def _scatter_to_maxima(count: int, grad: Any, x: Any, positions: Any) -> Any:
    planes = torch.zeros_like(x).flatten(-count)
    return planes.scatter_add(-1, positions.flatten(-count), grad.flatten(-count)).reshape(x.shape)


def _max_pool_backward(count: int, grad: Any, x: Any, *rest: Any) -> Any:
    *options, _ceil_mode, positions = rest
    geometry, plane = _Geometry.of(count, *options), x.shape[-count:]
    if math.prod(geometry.overlaps()) > _MOST_TAPS:
        return _scatter_to_maxima(count, grad, x, positions)
    own, total = _flat(_grid(plane), plane), widen(grad).new_zeros(())
    for at in geometry.windows(plane):
        is_chosen = _is_inside(at, grad.shape[-count:]) & (_look_up(positions, at) == own)
        total = total + torch.where(is_chosen, widen(_look_up(grad, at)), 0)
    return total.to(grad.dtype)


def _divide(sums: Any, counts: Any, dtype: Any) -> Any:
    return sums.div(counts, rounding_mode=None if dtype.is_floating_point else "trunc").to(dtype)


def _divisor(
    count: int,
    x: Any,
    pooled: Any,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: Any = None,
) -> Any:
    if divisor is not None:
        return divisor
    if counts_padding and not ceil_mode:
        return math.prod(each_of(kernel, count))
    sizes = x.shape[-count:]
    if counts_padding:  # But not what sticks out of it.
        sizes = [n + 2 * p for n, p in zip(sizes, each_of(padding, count), strict=True)]
    windows = _slidings(count, kernel, stride, 0 if counts_padding else padding, 1, ceil_mode)
    counts = _pool(torch.ones(sizes, dtype=pooled.dtype), windows, 0, torch.sum)
    return counts[tuple(map(slice, pooled.shape[-count:]))]


def _avg_pool(
    count: int,
    x: Any,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    *rest: Any,
) -> Any:
    sums = _pool(widen(x), _slidings(count, kernel, stride, padding, 1, ceil_mode), 0, torch.sum)
    divisor = _divisor(count, x, sums, kernel, stride, padding, ceil_mode, *rest)
    return _divide(sums, divisor, x.dtype)


def _avg_pool_backward(count: int, grad: Any, x: Any, *options: Any) -> Any:
    kernel, stride, padding = options[:3]
    geometry, plane = _Geometry.of(count, kernel, stride, padding, 1), x.shape[-count:]
    if math.prod(geometry.overlaps()) > _MOST_TAPS:
        return backward(partial(_avg_pool, count))(grad, x, *options)
    shares = widen(grad) / _divisor(count, x, widen(grad), *options)
    total = shares.new_zeros(())
    for at in geometry.windows(plane):
        numbers = zip(_grid(plane), at, geometry.stride, geometry.padding, strict=True)
        taps = [own + p - window * s for own, window, s, p in numbers]
        is_in = _is_inside(at, grad.shape[-count:]) & _is_inside(taps, geometry.kernel)
        total = total + torch.where(is_in, _look_up(shares, at), 0)
    return total.to(grad.dtype)


def _adaptive_avg_pool(x: Any, sizes: Any) -> Any:
    windows = list(map(_adaptive, sizes))
    sums = _pool(widen(x), windows, 0, torch.sum)
    counts = torch.ones((), dtype=torch.long)
    for size, count in zip(x.shape[-len(sizes) :], sizes, strict=True):
        starts = torch.arange(count) * size
        counts = counts[..., None] * ((starts + size + count - 1) // count - starts // count)
    return _divide(sums, counts, x.dtype)


def _adaptive_avg_pool_backward(count: int, grad: Any, x: Any) -> Any:
    return backward(_adaptive_avg_pool)(grad, x, grad.shape[-count:])


for _n in 2, 3:
    decomposes(f"max_pool{_n}d_with_indices")(partial(_max_pool, _n))
    decomposes(f"adaptive_max_pool{_n}d")(lambda x, sizes: _maxima(x, list(map(_adaptive, sizes))))
    decomposes(f"max_pool{_n}d_with_indices_backward")(partial(_max_pool_backward, _n))
    decomposes(f"adaptive_max_pool{_n}d_backward")(partial(_scatter_to_maxima, _n))
    decomposes(f"avg_pool{_n}d")(partial(_avg_pool, _n))
    decomposes(f"avg_pool{_n}d_backward")(partial(_avg_pool_backward, _n))
    decomposes(f"_adaptive_avg_pool{_n}d")(_adaptive_avg_pool)
    decomposes(f"_adaptive_avg_pool{_n}d_backward")(partial(_adaptive_avg_pool_backward, _n))
