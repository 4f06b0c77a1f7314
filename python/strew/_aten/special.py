"""Elementwise functions that MLIR lacks. The special ones come from series in f64."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from .ops import Decomposition, Table
from .tracing import aten

DECOMPOSITIONS = decomposes = Table()

# B2, B4 and so on. With these, Stirling's series is exact in f64 from _FAR on.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_FAR = 10


def _in_f64(name: str, function: Decomposition) -> None:
    def rounded(x: Any) -> Any:
        dtype = x.dtype if x.is_floating_point() else torch.get_default_dtype()
        return function(x.double()).to(dtype)

    decomposes(name)(rounded)


def _polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """The constant comes first."""
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = x * total + coefficient
    return total


def _lgamma(x: Any) -> Any:
    """Steps up to where Stirling's series holds. Negative numbers are mirrored first."""
    mirrored = torch.where(x < 0, 1 - x, x)
    is_near = mirrored < _FAR
    z = torch.where(is_near, mirrored + _FAR, mirrored)
    series = [each / (2 * k * (2 * k - 1)) for k, each in enumerate(_BERNOULLI, 1)]
    far = (z - 0.5) * (z.log() - 1) + (math.log(math.tau) - 1) / 2 + _polynomial(z**-2, series) / z
    steps: Any = math.prod(mirrored + step for step in range(_FAR))
    result = torch.where(is_near, far - steps.log(), far)
    result = torch.where((mirrored == 1) | (mirrored == 2), 0, result)
    sine = (math.pi * (x - x.round())).sin().abs()
    return torch.where(
        x.isinf() | (x < 0) & (sine == 0),
        math.inf,
        torch.where(x < 0, (math.pi / sine).log() - result, result),
    )


def _digamma(x: Any) -> Any:
    mirrored = torch.where(x < 0, 1 - x, x)
    z = mirrored + _FAR
    series = [0, *(each / (2 * k) for k, each in enumerate(_BERNOULLI, 1))]
    result = z.log() - 0.5 / z - _polynomial(z**-2, series) - 1 / mirrored
    result = result - sum(1 / (mirrored + step) for step in range(1, _FAR))
    rest = torch.where(x == x.round(), math.nan, x - x.round())
    return torch.where(x < 0, result - math.pi / (math.pi * rest).tan(), result)


def _invert_erf(y: Any, complement: Any) -> Any:
    """For y >= 0, given with 1 - y. Newton's method improves on Winitzki's estimate."""
    shape = 0.147
    log = (complement * (1 + y)).log()
    middle = 2 / (math.pi * shape) + log / 2
    x = ((middle * middle - log / shape).sqrt() - middle).clamp(min=0).sqrt()
    for _ in range(3):
        tail = x.erfc()
        lack = torch.where(y < 0.5, y - x.erf(), tail * (tail / complement).log())
        x = x + lack / (-x * x).exp() * (math.sqrt(math.pi) / 2)
    return torch.where(complement == 0, math.inf, x)


def _ndtri(p: Any) -> Any:
    size = _invert_erf((2 * p - 1).abs(), 2 * torch.minimum(p, 1 - p))
    return (math.sqrt(2) * size).copysign(p - 0.5)


def _erfcx(x: Any) -> Any:
    series = [math.prod(0.5 - j for j in range(1, k + 1)) for k in range(8)]
    far = _polynomial(x**-2, series) / x / math.sqrt(math.pi)
    return torch.where(x > 25, far, (x * x).exp() * x.erfc())


def _scaled_bessel(order: int, x: Any) -> Any:
    """I(x) / exp(|x|), by its power series or by its asymptotic one."""
    size = x.abs()
    power = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(32)]
    near = _polynomial(x * x / 4, power) * (size / 2) ** order * (-size).exp()
    ratios = [((2 * k - 1) ** 2 - 4 * order**2) / (8 * k) for k in range(1, 20)]
    far = _polynomial(1 / size, [math.prod(ratios[:k]) for k in range(20)])
    result = torch.where(size < 18, near, far / size.sqrt() / math.sqrt(math.tau))
    return result.copysign(x) if order else result


_in_f64("lgamma", _lgamma)
_in_f64("digamma", _digamma)
_in_f64("erfinv", lambda y: _invert_erf(y.abs(), 1 - y.abs()).copysign(y))
_in_f64("special_ndtri", _ndtri)
_in_f64("special_erfcx", _erfcx)
_in_f64("special_i0e", lambda x: _scaled_bessel(0, x))
_in_f64("special_i1e", lambda x: _scaled_bessel(1, x))
for _name in "i0", "special_modified_bessel_i0":
    _in_f64(_name, lambda x: _scaled_bessel(0, x) * x.abs().exp())
for _name in "special_i1", "special_modified_bessel_i1":
    _in_f64(_name, lambda x: _scaled_bessel(1, x) * x.abs().exp())
_in_f64(
    "special_spherical_bessel_j0",
    lambda x: torch.where(x == 0, 1, torch.where(x.isinf(), 0, x.sin() / x)),
)


@decomposes("angle")
def _angle(x: Any) -> Any:
    if x.is_complex():
        return torch.atan2(x.imag, x.real)
    x = x if x.is_floating_point() else x.to(torch.get_default_dtype())
    return torch.where(x.isnan(), x, (x < 0).to(x.dtype) * math.pi)


@decomposes("rrelu_with_noise_functional")
def _rrelu(
    x: Any, noise: Any, low: Any = 1 / 8, high: Any = 1 / 3, draws: bool = False, *_: Any
) -> Any:
    return NotImplemented if draws else (aten.leaky_relu(x, (low + high) / 2), noise)


@decomposes("nextafter")
def _nextafter(x: Any, goal: Any) -> Any:
    x, goal = (each.to(torch.result_type(x, goal)) for each in (x, goal))
    bits = x.view(getattr(torch, f"int{8 * x.itemsize}"))
    moved = torch.where((x < goal) == (x > 0), bits + 1, bits - 1).view(x.dtype)
    moved = torch.where(x == 0, torch.ones_like(bits).view(x.dtype).copysign(goal), moved)
    return torch.where(x.isnan() | goal.isnan(), math.nan, torch.where(x == goal, goal, moved))
