"""Every elementwise op on NaN, infinities, zeros and huge values, beside PyTorch."""

import math
from functools import partial

import pytest
import strew
import torch
import torch.nn.functional as F
from torch_compare import assert_same, compare, divided

UNARY = """abs acos acosh angle asin asinh atan atanh bitwise_not ceil cos cosh deg2rad erf erfc exp
    exp2 expm1 floor frac isfinite isinf isnan isneginf isposinf log log10 log1p log2 logical_not
    logit nan_to_num neg reciprocal relu round rsqrt sgn sigmoid sign signbit sin sinh sqrt square
    tan tanh trunc"""
ACTIVATIONS = """celu elu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu6
    selu silu softplus softshrink softsign"""
BINARY = """add atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor
    clamp_max clamp_min copysign div eq fmax fmin ge gt heaviside hypot isclose le logaddexp
    logical_and logical_or logical_xor lt maximum minimum mul ne nextafter pow sub xlogy"""
DIVISIONS = {name: getattr(torch, name) for name in ("floor_divide", "fmod", "remainder")} | {
    mode: partial(torch.div, rounding_mode=mode) for mode in ("floor", "trunc")
}
FLOATS = [torch.float32, torch.float64, torch.bfloat16, torch.float16]
TYPES = [*FLOATS, torch.int64, torch.int8, torch.uint8, torch.bool]


def edges(dtype):
    if dtype == torch.bool:
        return torch.tensor([False, True])
    if not dtype.is_floating_point:
        limits = torch.iinfo(dtype)
        return torch.tensor([0, 1, 2, 7, -1, -3, 70, limits.min + 1, limits.max]).to(dtype)
    sizes = [0, 0.1, 0.5, 1, 2.5, 7, 100, torch.finfo(dtype).max, math.inf]
    return torch.tensor([math.nan, *sizes, *(-float(each) for each in sizes)], dtype=dtype)


def that_pytorch_has(ops, *inputs):
    def runs(op):
        try:
            op(*inputs)
        except (RuntimeError, TypeError):
            return False
        return True

    kept = {name: op for name, op in ops.items() if runs(op)}
    return lambda *given: {name: op(*given) for name, op in kept.items()}


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_unary(dtype):
    ops = {name: getattr(torch, name) for name in UNARY.split()}
    ops |= {name: getattr(F, name) for name in ACTIVATIONS.split() if dtype in FLOATS}
    ops |= {f"** {n}": partial(torch.pow, exponent=n) for n in (0, 2, 3, 0.5, -0.5, -1.0, 1.75)}
    ops |= {
        "clamp": lambda x: x.clamp(-1, 1),
        "scalars": lambda x: (x * 0.1, x / 3, x + 0.1, 2 - x, 2**x, x == 0.1, x < 2.5, x > 1),
        "gelu": lambda x: [F.gelu(x.clamp(-1e4, 1e4), approximate=how) for how in ("none", "tanh")],
        "to floats": lambda x: [x.to(each) for each in (*FLOATS, torch.bool)],
        "to integers": lambda x: [x.float().nan_to_num().clamp(-300, 300).to(t) for t in TYPES[4:]],
    }
    compare(that_pytorch_has(ops, edges(dtype)), edges(dtype))


@pytest.mark.parametrize(
    "types",
    [(each, each) for each in TYPES] + [(torch.uint8, torch.int8), (torch.int8, torch.float16)],
    ids=str,
)
def test_binary(types):
    ops = {name: getattr(torch, name) for name in BINARY.split()}
    ops |= {"where": lambda x, y: torch.where(x > y, x, y), "0-d": lambda x, y: x * y[1, 1]}
    is_whole = not types[1].is_floating_point
    for name, op in DIVISIONS.items():
        ops[name] = lambda x, y, op=op: op(x, y.masked_fill(y == 0, 5) if is_whole else y)
    # With gaps in memory, PyTorch does not use its vector code, whose fmod overflows.
    x, y = (
        torch.stack([each] * 2, -1)[..., 0]
        for each in torch.broadcast_tensors(edges(types[0])[:, None], edges(types[1]))
    )
    compare(that_pytorch_has(ops, x, y), x, y)


def test_special_functions():
    names = ["gammaln", "digamma", "erfinv", "ndtri", "erfcx", "log_ndtr", "i0", "i0e", "i1", "i1e"]
    x = torch.cat(
        [edges(torch.float64), torch.linspace(-30, 30, 401).double(), torch.rand(99) ** 9]
    )
    function = lambda x: {name: getattr(torch.special, name)(x) for name in names}  # noqa: E731
    assert_same(compare(function, x)(x), function(x), rtol=1e-11, atol=1e-13)


def test_an_integer_is_not_divided_by_zero():
    x = torch.arange(4)
    with pytest.raises(strew.Error, match="divided by zero"):
        divided(torch.remainder, x, x)(x, x)
