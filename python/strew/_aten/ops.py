"""Decompositions that PyTorch lacks, or has only in a form that ranks cannot divide.

Each takes its op's arguments. It may give NotImplemented for those that it leaves alone, and None
for a result that it does not make.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .tracing import aten

type Decomposition = Callable[..., Any]


class Table(dict[str, Decomposition]):
    def __call__(self, *names: str) -> Callable[[Decomposition], Decomposition]:
        """Lists a function for these ops. A name without an overload stands for all of them."""

        def add(function: Decomposition) -> Decomposition:
            self.update({name if "::" in name else f"aten::{name}": function for name in names})
            return function

        return add


DECOMPOSITIONS = decomposes = Table()
_assert = aten._assert_async.msg


def widen(x: Any) -> Any:
    return x.float() if x.is_floating_point() and x.itemsize < 4 else x


def _along(values: Any, dim: int, rank: int) -> Any:
    return values.reshape([-1 if each == dim % rank else 1 for each in range(rank)])


# Other names for what C++ lowers.

decomposes("detach", "lift", "lift_fresh", "lift_fresh_copy", "_lazy_clone")(aten.alias)
decomposes("_conj")(aten._conj_physical)
decomposes("_neg_view")(aten.neg)
decomposes("__lshift__")(aten.bitwise_left_shift)
decomposes("__rshift__")(aten.bitwise_right_shift)
decomposes("_is_all_true")(aten.all)
decomposes("_is_any_true")(aten.any)
decomposes("_logcumsumexp")(aten.logcumsumexp)
decomposes("prims::convert_element_type")(torch.Tensor.to)
decomposes("_reshape_alias", "_reshape_copy")(lambda x, sizes, *_: x.reshape(sizes))
decomposes("unbind")(lambda x, dim=0: [x.select(dim, i) for i in range(x.shape[dim])])
decomposes("sort.stable")(lambda x, *, stable, dim=-1, descending=False: x.sort(dim, descending))
decomposes("_index_put_impl")(
    lambda x, at, values, add=False, *_: aten.index_put(x, at, values, add)
)
decomposes("take")(lambda x, index: aten.index(x.reshape(-1), [index]))
decomposes("bucketize")(lambda x, ordered, **options: aten.searchsorted(ordered, x, **options))
decomposes("polar")(lambda length, angle: torch.complex(length * angle.cos(), length * angle.sin()))
decomposes("hardshrink_backward", "softshrink_backward")(
    lambda grad, x, limit: torch.where(x.abs() <= limit, 0, grad)
)


@decomposes("full_like", "fill")
def _full_like(x: Any, value: Any, *, dtype: Any = None, **_: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(x.dtype).expand(x.shape)
    return torch.full(x.shape, value, dtype=dtype or x.dtype)


# Moving elements.


@decomposes("split_with_sizes")
def _split(x: Any, sizes: Any, dim: int = 0) -> Any:
    starts = [sum(sizes[:position]) for position in range(len(sizes))]
    return [aten.slice(x, dim, at, at + size) for at, size in zip(starts, sizes, strict=True)]


@decomposes("repeat")
def _repeat(x: Any, counts: Any) -> Any:
    pairs = list(zip(counts, [1] * (len(counts) - x.dim()) + list(x.shape), strict=True))
    apart = x.reshape([each for _, size in pairs for each in (1, size)])
    return apart.expand([each for pair in pairs for each in pair]).reshape(
        [a * b for a, b in pairs]
    )


@decomposes("roll")
def _roll(x: Any, shifts: Any, dims: Any = ()) -> Any:
    if not dims:
        return _roll(x.reshape(-1), shifts, [0]).reshape(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        size = x.shape[dim]
        if not isinstance(size + shift, int):
            x = x.index_select(dim, (torch.arange(size) - shift) % size)
        elif size and shift % size:
            x = torch.cat(x.tensor_split([-shift % size], dim)[::-1], dim)
    return x


@decomposes("constant_pad_nd")
def _crop(x: Any, amounts: Any, value: Any = 0) -> Any:
    """A negative amount crops."""
    if all(statically_known_true(each >= 0) for each in amounts):
        return NotImplemented
    x = aten.constant_pad_nd(x, [torch.sym_max(each, 0) for each in amounts], value)
    for back in range(len(amounts) // 2):
        low, high = (torch.sym_max(-each, 0) for each in amounts[2 * back : 2 * back + 2])
        x = aten.slice(x, -1 - back, low, x.shape[-1 - back] - high)
    return x


def _dense_order(sizes: Any, strides: Any) -> list[int] | None:
    """The dimensions from the outermost in memory, if that has each element once and no gaps."""
    order = sorted(range(len(sizes)), key=strides.__getitem__, reverse=True)
    inner = 1
    for dim in reversed(order):
        if sizes[dim] != 1 and strides[dim] != inner and 0 not in sizes:
            return None
        inner *= sizes[dim]
    return order


def _memory(x: Any) -> Any:
    order = _dense_order(x.shape, x.stride())
    return None if order is None or x.storage_offset() else x.permute(order)


def _addresses(sizes: Any, strides: Any, offset: Any) -> Any:
    steps = (
        _along(torch.arange(size) * stride, dim, len(sizes))
        for dim, (size, stride) in enumerate(zip(sizes, strides, strict=True))
    )
    return sum(steps, torch.full((), offset or 0)).expand(sizes)


def _within_rows(memory: Any, sizes: Any, strides: Any, offset: Any) -> tuple[Any, list[Any]]:
    """A table and its indices. The leading dimensions that a view leaves alone stay apart."""
    kept = 0
    while kept < min(len(sizes), memory.dim()) and sizes[kept] == memory.shape[kept]:
        row = math.prod(memory.shape[kept + 1 :])
        rest = zip(sizes[kept + 1 :], strides[kept + 1 :], strict=True)
        if strides[kept] != row or (offset or 0) + sum((n - 1) * step for n, step in rest) >= row:
            break
        kept += 1
    table = memory.reshape([*memory.shape[:kept], math.prod(memory.shape[kept:])])
    return table, [*[None] * kept, _addresses(sizes[kept:], strides[kept:], offset)]


@decomposes("as_strided")
def _as_strided(x: Any, sizes: Any, strides: Any, offset: Any = None) -> Any:
    if (memory := _memory(x)) is None:
        return NotImplemented
    order = _dense_order(sizes, strides)
    if order is not None and math.prod(sizes) == x.numel():
        laid_out = memory.reshape([sizes[dim] for dim in order])
        return laid_out.permute([order.index(dim) for dim in range(len(sizes))])
    return aten.index(*_within_rows(memory, sizes, strides, offset))


@decomposes("as_strided_scatter")
def _as_strided_scatter(x: Any, new: Any, sizes: Any, strides: Any, offset: Any = None) -> Any:
    if (memory := _memory(x)) is None:
        return NotImplemented
    memory = aten.index_put(*_within_rows(memory, sizes, strides, offset), new).contiguous()
    return _as_strided(memory, x.shape, x.stride())


# Scatters.


@decomposes("diagonal_scatter")
def _diagonal_scatter(x: Any, new: Any, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    planes = x.movedim((dim1, dim2), (-2, -1))
    steps = torch.arange(new.shape[-1])
    at = [None] * (x.dim() - 2) + [steps + max(-offset, 0), steps + max(offset, 0)]
    return aten.index_put(planes, at, new.to(x.dtype)).movedim((-2, -1), (dim1, dim2))


@decomposes("masked_scatter")
def _masked_scatter(x: Any, mask: Any, source: Any) -> Any:
    x, mask = torch.broadcast_tensors(x, mask)
    if not source.numel():
        return x
    position = torch.where(mask, mask.reshape(-1).cumsum(0).reshape(x.shape) - 1, 0)
    return torch.where(mask, source.take(position), x)


@decomposes("index_put")
def _masked_put(x: Any, indices: Any, values: Any, accumulate: bool = False) -> Any:
    """`x[mask] = values` needs no list of the mask's positions, whose length depends on data."""
    given = [(dim, each) for dim, each in enumerate(indices) if each is not None]
    if len(given) != 1 or given[0][1].dtype not in (torch.bool, torch.uint8):
        return NotImplemented
    dim, mask = given[0][0], given[0][1].bool()
    after = x.dim() - dim - mask.dim()
    values = values.reshape(
        [1] * (dim + 1 + after - values.dim()) + list(values.shape[-dim - 1 - after :])
    )
    if values.shape[dim] == 1:
        values = values.unflatten(dim, [1] * mask.dim())
    elif values.shape[dim] == 0:
        return x
    else:
        flat = mask.reshape(-1)
        _assert(
            flat.sum() == values.shape[dim], "a mask must select as many places as there are values"
        )
        values = values.index_select(dim, torch.where(flat, flat.cumsum(0) - 1, 0))
        values = values.unflatten(dim, mask.shape)
    values = values.to(x.dtype)
    return torch.where(mask[(..., *[None] * after)], x + values if accumulate else values, x)


@decomposes("scatter_reduce")
def _scatter_reduce(
    x: Any, dim: int, index: Any, source: Any, how: str, *, include_self: bool = True
) -> Any:
    if include_self and how != "mean":
        return NotImplemented
    start = x
    if not include_self:
        # Any one of the updates will do as a start for an extremum.
        first = {"sum": 0, "mean": 0, "prod": 1}.get(how, source)
        start = x.scatter(dim, index, first)
    if how != "mean":
        return start.scatter_reduce(dim, index, source, how)
    counts = torch.full(x.shape, int(include_self)).scatter_add(dim, index, torch.ones_like(index))
    sums = widen(start).scatter_add(dim, index, widen(source))
    is_exact = not (x.is_floating_point() or x.is_complex())
    return sums.div(counts.clamp(min=1), rounding_mode="floor" if is_exact else None).to(x.dtype)


@decomposes("index_reduce")
def _index_reduce(x: Any, dim: int, index: Any, source: Any, how: str, **options: Any) -> Any:
    index = _along(index, dim, x.dim()).expand(source.shape) if x.dim() else index.reshape(())
    return x.scatter_reduce(dim, index.long(), source, how, **options)


@decomposes("put")
def _put(x: Any, index: Any, source: Any, accumulate: bool = False) -> Any:
    flat = x.reshape(-1).index_put([index.reshape(-1)], source.reshape(-1), accumulate)
    return flat.reshape(x.shape)


@decomposes("histc")
def _histc(x: Any, bins: int = 100, min: Any = 0, max: Any = 0) -> Any:
    flat = widen(x).reshape(-1)
    low, high = (torch.full((), each, dtype=flat.dtype) for each in (min, max))
    if min == max and x.numel():
        low, high = flat.aminmax()
        _assert(low.isfinite() & high.isfinite(), "the range of histc is not finite")
    margin = (low == high).to(flat.dtype)
    low, high = low - margin, high + margin
    is_counted = (flat >= low) & (flat <= high)
    index = ((flat - low) * bins / (high - low)).long().clamp(0, bins - 1)
    return torch.zeros(bins, dtype=torch.long).scatter_add(0, index, is_counted.long()).to(x.dtype)


@decomposes("embedding_renorm")
def _embedding_renorm(table: Any, ids: Any, most: float, p: float) -> Any:
    norms = torch.linalg.vector_norm(table, p, dim=1, keepdim=True)
    is_used = torch.zeros_like(norms, dtype=torch.bool).index_fill(0, ids.reshape(-1), True)
    return torch.where(is_used & (norms > most), table * (most / (norms + 1e-7)), table)


@decomposes("_embedding_bag", "_embedding_bag_forward_only")
def _embedding_bag(
    table: Any,
    ids: Any,
    offsets: Any,
    _scales_gradient: bool = False,
    mode: int = 0,
    _is_sparse: bool = False,
    weights: Any = None,
    has_end: bool = False,
    padding: int = -1,
) -> Any:
    starts = offsets[:-1] if has_end else offsets
    count = starts.shape[0]
    bags = torch.searchsorted(starts.long(), torch.arange(ids.shape[0]), right=True) - 1
    rows = widen(table.index_select(0, ids))
    rows = rows if weights is None else rows * weights[:, None]
    # Padding goes to a bag of its own.
    index = torch.where(ids == padding, count, bags)[:, None].expand(rows.shape)
    how, zeros = ("sum", "mean", "amax")[mode], rows.new_zeros(count + 1, rows.shape[1])
    result = zeros.scatter_reduce(0, index, rows, how, include_self=how == "sum")
    return result[:count].to(table.dtype), None, None, None


# Orders.


@decomposes("searchsorted")
def _searchsorted(
    ordered: Any,
    x: Any,
    *,
    out_int32: Any = False,
    right: Any = False,
    side: Any = None,
    sorter: Any = None,
) -> Any:
    """Finds the bits of each answer in turn, from the highest."""
    dtype = torch.result_type(ordered, x)
    x = x.to(dtype) if isinstance(x, torch.Tensor) else torch.full((), x, dtype=dtype)
    ordered = (ordered if sorter is None else ordered.gather(-1, sorter)).to(dtype)
    size, flat = ordered.shape[-1], x.reshape(-1) if ordered.dim() == 1 else x
    count = torch.zeros(flat.shape, dtype=torch.long)
    for bit in reversed(range(size.bit_length() if isinstance(size, int) else 40)):
        further = count + 2**bit
        met = ordered.gather(-1, further.clamp(max=size) - 1)
        stops = met > flat if right or side == "right" else met >= flat
        count = torch.where(stops | (further > size), count, further)
    return count.reshape(x.shape).to(torch.int32 if out_int32 else torch.int64)


@decomposes("repeat_interleave.Tensor")
def _repeat_interleave(counts: Any, *, output_size: Any = None) -> Any:
    _assert(
        (counts.sum() == output_size) & (counts >= 0).all(), "repeats must add up to output_size"
    )
    owners = torch.searchsorted(counts.cumsum(0), torch.arange(output_size), right=True)
    return owners.to(counts.dtype)


@decomposes("nonzero_static")
def _nonzero_static(x: Any, *, size: Any, fill_value: int = -1) -> Any:
    at = torch.searchsorted((x != 0).reshape(-1).cumsum(0), torch.arange(size), right=True)[:, None]
    if not x.dim() or not x.numel():
        return at.new_full((size, x.dim()), fill_value)
    digits = [at // math.prod(x.shape[dim + 1 :]) % x.shape[dim] for dim in range(x.dim())]
    return torch.where(at < x.numel(), torch.cat(digits, 1), fill_value)


@decomposes("topk")
def _top_of_any_count(x: Any, k: Any, dim: int = -1, largest: bool = True, *_: Any) -> Any:
    if isinstance(k, int):
        return NotImplemented
    return [each.narrow(dim, 0, k) for each in x.sort(dim, largest)]


def _ranked(x: Any, dim: int, keepdim: bool, rank: Callable[[Any, Any], Any]) -> Any:
    """The element at `rank(count of all, count of numbers)` in the sorted order, and its position."""
    rows = torch.atleast_1d(x)
    at = rank(rows.shape[dim], (rows == rows).sum(dim, keepdim=True))
    found = [each.gather(dim, at) for each in rows.sort(dim)]
    return [each if keepdim and x.dim() else each.squeeze(dim) for each in found]


@decomposes("kthvalue")
def _kthvalue(x: Any, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    return _ranked(x, dim, keepdim, lambda _, numbers: torch.full_like(numbers, k - 1))


def _median(rank: Callable[[Any, Any], Any]) -> Decomposition:
    def median(x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is not None:
            return _ranked(x, dim, keepdim, rank)
        return _ranked(x.reshape(-1), 0, False, rank)[0] if x.numel() else NotImplemented

    return median


decomposes("median")(_median(lambda size, n: torch.where(n < size, n, (size - 1) // 2)))
decomposes("nanmedian")(_median(lambda size, n: (n - 1).clamp(min=0) // 2))


# Sums.


@decomposes("var_mean")
def _var_mean(x: Any, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    if x.is_complex():
        return NotImplemented
    dims = dim or range(x.dim())
    count = math.prod(x.shape[each] for each in dims) if x.dim() else 1
    mean = widen(x).mean(dim or None, keepdim=True)
    squares = ((widen(x) - mean) ** 2).sum(dim or None, keepdim=keepdim)
    variance = squares / torch.sym_max(count - (1 if correction is None else correction), 0)
    return variance.to(x.dtype), mean.reshape(variance.shape).to(x.dtype)


@decomposes("var")
def _var(x: Any, *args: Any, **kwargs: Any) -> Any:
    if x.is_complex():
        return _var(x.real, *args, **kwargs) + _var(x.imag, *args, **kwargs)
    return _var_mean(x, *args, **kwargs)[0]


@decomposes("_cdist_forward")
def _cdist(a: Any, b: Any, p: float, _mode: Any) -> Any:
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, dim=-1)


@decomposes("_pdist_forward")
def _pdist(x: Any, p: float = 2) -> Any:
    first, second = torch.triu_indices(x.shape[0], x.shape[0], 1)
    return torch.linalg.vector_norm(x[first] - x[second], p, dim=-1)
