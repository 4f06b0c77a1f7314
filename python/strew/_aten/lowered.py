"""Which ATen ops C++ lowers, and how the others come down to those."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

from . import layers, ops, pooling, special
from .tracing import Block, Call, Place, aten, depends_on_data, tensors

# The names in the tables of transforms/import/aten. The first also take complex numbers.
_ANY_TYPE = """
    alias clone view _unsafe_view squeeze unsqueeze view_as_real view_as_complex expand permute flip
    unfold diagonal slice select slice_scatter select_scatter cat constant_pad_nd full scalar_tensor
    index embedding index_select gather index_put scatter scatter_add _to_copy copy abs neg add sub
    mul div reciprocal _conj_physical complex where eq ne sum prod mean cumsum cumprod
    matmul mm bmm mv dot linear
"""
_REAL = """
    acos acosh asin asinh atan atanh cos cosh erf erfc exp exp2 expm1 log log10 log1p log2 rsqrt sin
    sinh sqrt tan tanh atan2 copysign hypot pow ceil floor round trunc gelu relu sigmoid silu sign
    floor_divide fmod remainder clamp maximum minimum fmax fmin lt le gt ge isnan signbit
    logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor bitwise_not
    bitwise_left_shift bitwise_right_shift arange _local_scalar_dense _assert_async
    amax amin any all max min argmax argmin cummax cummin logcumsumexp sort topk
    scatter_reduce _int_mm convolution scaled_dot_product_attention attend attend_backward
    random_bits grouped_matmul grouped_matmul_grad
"""
_TAKES_COMPLEX = frozenset(_ANY_TYPE.split())
LOWERED = _TAKES_COMPLEX | frozenset(_REAL.split())

_OWN = ops.DECOMPOSITIONS | special.DECOMPOSITIONS | layers.DECOMPOSITIONS | pooling.DECOMPOSITIONS
_FILLS = {
    **dict.fromkeys(("ones", "ones_like", "new_ones"), 1),
    **dict.fromkeys(("zero", "zeros", "zeros_like", "new_zeros", "_efficientzerotensor"), 0),
    **dict.fromkeys(("empty", "empty_like", "empty_strided", "empty_permuted"), 0),
    **dict.fromkeys(("new_empty", "new_empty_strided"), 0),
}
# The trace has settled what these check.
_SETTLED = ("aten::_assert_tensor_metadata", "aten::sym_constrain_range", "profiler::")

type Used = dict[int, Any]


def short_name(call: Call) -> str:
    """The name of an op of ATen, or of its twin. Empty for any other."""
    space, _, name = call.name.partition("::")
    return name if space in ("aten", "strew") else ""


def _are_fixed(numbers: Any) -> bool:
    return not any(isinstance(each, torch.SymInt) for each in _pytree.tree_leaves(numbers))


def is_lowered(call: Call) -> bool:
    name = short_name(call)
    if name in ("barrier", "redistribute"):  # They are printed as strew's own ops.
        return True
    if name not in LOWERED or call.op._schema.is_mutable:
        return False
    given = tensors((call.args, call.result))
    if name not in _TAKES_COMPLEX and any(each.is_complex() for each in given):
        return False
    match name, call.arguments():
        case "view", [x, torch.dtype() as to]:
            is_plain = torch.bool not in (x.dtype, to) and not (x.is_complex() or to.is_complex)
            return is_plain and x.dtype.itemsize == to.itemsize
        case "round", [_, _]:
            return False
        case "linear", [_, weight, bias]:
            return bool(weight.dim() == 2 and (bias is None or bias.dim() <= 1))
        case "topk", [_, count, *_]:
            return _are_fixed(count)
        case "unfold", [*_, step]:
            return _are_fixed(step)
        case "convolution", [_, _, _, *options]:
            return _are_fixed(options)
        case "scaled_dot_product_attention", [query, _, _, _, dropout, *_]:
            return bool(dropout == 0 and query.is_floating_point() and query.dtype.itemsize > 1)
        case "index" | "index_put", [_, indices, *_]:
            return all(each.dtype in (torch.int32, torch.int64) for each in tensors(indices))
    return True


def _as_contiguous(tensor: Any) -> Any:
    """Layouts mean nothing here, but questions about them would restrict the symbolic sizes."""
    if all(type(each) is int for each in (*tensor.shape, *tensor.stride())):
        return tensor
    return torch.empty(tensor.shape, dtype=tensor.dtype)


class _Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, place: Place) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self._place = place

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = _pytree.tree_map_only(torch.Tensor, _as_contiguous, op(*args, **kwargs or {}))
        if result is None or tensors(result) or op is aten._local_scalar_dense.default:
            self.calls.append(Call(op, args, kwargs or {}, result, self._place))
        return result


def _record(call: Call, decomposition: Callable[..., Any], used: Used) -> list[Call] | None:
    """The ops that `decomposition` calls, if it gives each result that is used its right type."""
    recorder = _Recorder(call.place)

    def prepare(given: Any) -> Any:
        if isinstance(given, list):  # The graph's own cannot be edited.
            return list(map(prepare, given))
        if not torch.is_tensor(given) or "as_strided" in call.name:
            return given
        if (plain := _as_contiguous(given)) is not given:
            recorder.calls.append(Call(aten.alias.default, (given,), {}, plain, call.place))
        return plain

    args = list(map(prepare, call.args))
    with recorder:
        made = decomposition(*args, **call.kwargs)
    if made is NotImplemented:
        return None
    for ours, due in zip(_pytree.tree_leaves(made), _pytree.tree_leaves(call.result), strict=True):
        if id(due) in used and ours is not due:
            if ours is None or (ours.dtype, ours.shape) != (due.dtype, due.shape):
                return None
            recorder.calls.append(Call(aten.alias.default, (ours,), {}, due, call.place))
    return recorder.calls


def _attempt(call: Call, decomposition: Callable[..., Any], used: Used) -> list[Call] | None:
    try:
        steps = _record(call, decomposition, used)
        if steps and any(step.op._schema.is_mutable for step in steps):
            steps = _record(call, torch.func.functionalize(decomposition), used)
    except Exception:
        # The trace has shown that the op is valid. So it stays whole, and PyTorch runs it.
        logging.getLogger("strew").debug("cannot take %s apart", call.op, exc_info=True)
        return None
    return steps


def _for_each(name: str) -> Callable[..., Any]:
    def apply(*args: Any, **kwargs: Any) -> Any:
        if name in ("addcmul", "addcdiv") and len(args) == 4:
            return apply(*args[:3], value=args[3])
        count = next(len(each) for each in args if isinstance(each, list))

        def pick(each: Any, position: int) -> Any:
            return each[position] if isinstance(each, list) else each

        op = getattr(aten, {"norm": "linalg_vector_norm"}.get(name, name))
        return [
            op(*(pick(x, i) for x in args), **{key: pick(x, i) for key, x in kwargs.items()})
            for i in range(count)
        ]

    return apply


def _pytorchs_ways(call: Call) -> Iterator[Callable[..., Any]]:
    op, name = call.op, short_name(call)
    if op.namespace == "strew":
        op = getattr(aten, name).default
    if op.namespace == "prims":
        yield op.impl_aten
    if name.startswith("_foreach_"):
        yield _for_each(name.removeprefix("_foreach_"))
    view = getattr(aten, name.removesuffix("_copy"), None) if name.endswith("_copy") else None
    if view and torch.Tag.view_copy in op.tags:
        yield view
    if op in decomposition_table:
        yield decomposition_table[op]
    yield op.decompose


def _keep(call: Call, used: Used) -> Call:
    used.update((id(each), each) for each in tensors((call.args, call.kwargs)))
    return call


def _lower(call: Call, used: Used, around: tuple[Any, ...]) -> list[Call] | None:
    """`call` as ops that C++ lowers. Those `around` it are being taken apart by PyTorch."""
    if not hasattr(call.op, "_schema") or call.op._schema.is_mutable:
        return None
    if short_name(call) in _FILLS:
        return [
            Call(aten.full.default, ([], _FILLS[short_name(call)]), {}, call.result, call.place)
        ]
    own = _OWN.get(call.op.name()) or _OWN.get(call.name)
    if own and (steps := _attempt(call, own, used)) is not None:
        return _lower_all(steps, used, around)
    if is_lowered(call):
        return [_keep(call, used)]
    if call.op not in around:
        for way in _pytorchs_ways(call):
            if (steps := _attempt(call, way, used)) is not None:
                return _lower_all(steps, used, (*around, call.op))
    return None


def _needed(calls: Sequence[Call], used: Used) -> Iterator[Call]:
    """From the last to the first, so that what is not used is never taken apart."""
    for call in reversed(calls):
        results = tensors(call.result)
        is_used = not results or any(id(each) in used for each in results)
        if is_used and not call.name.startswith(_SETTLED):
            yield call


def _lower_all(calls: Sequence[Call], used: Used, around: tuple[Any, ...]) -> list[Call] | None:
    lowered: list[Call] = []
    for call in _needed(calls, used):
        if depends_on_data(call.result) or (steps := _lower(call, used, around)) is None:
            return None
        lowered += reversed(steps)
    return lowered[::-1]


def decompose(block: Block) -> Used:
    """Takes apart each op of which C++ can lower all parts. Gives the tensors that are used."""
    used = {id(each): each for each in tensors(block.outputs)}
    lowered: list[Call] = []
    for call in _needed(block.calls, used):
        if depends_on_data(call.result):
            # The first such op is the cause.
            first = next(each for each in block.calls if depends_on_data(each.result))
            place = replace(first.place, op=first.place.op or first.name)
            raise place.refuse(f"makes a tensor whose size depends on data ({first.op})")
        for each in call.args:
            if isinstance(each, Block):
                used |= decompose(each)
        steps = _lower(call, used, ())
        lowered += (
            [_keep(replace(call, stays_whole=True), used)] if steps is None else reversed(steps)
        )
    block.calls = lowered[::-1]
    return used
