"""Random numbers as functions of a seed and of each element's index, and so of no placement."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_OPS = torch.library.Library("strew", "FRAGMENT")
_OPS.define("random_bits(Tensor seed, SymInt[] sizes, int stream, ScalarType dtype) -> Tensor")
torch.library.register_fake(
    "strew::random_bits", lambda seed, sizes, _, dtype: seed.new_empty(sizes, dtype=dtype), lib=_OPS
)


class Draws(TorchDispatchMode):  # type: ignore[misc]
    """Replaces PyTorch's random ops. Each takes the next stream of the seed."""

    supports_higher_order_operators = True

    def __init__(self, seed: Any) -> None:
        super().__init__()
        self._seed = seed
        # Setting it back draws the same numbers again.
        self.stream = 0

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        name = op.__name__.partition(".")[0]
        if torch.Tag.nondeterministic_seeded not in getattr(op, "tags", ()) or "attention" in name:
            return op(*args, **kwargs)
        way = _WAYS.get(name.removesuffix("_").removesuffix("_like"))
        if not way or kwargs.get("generator") is not None:
            whose = " from a generator of its own" if way else ""
            raise NotImplementedError(f"draws random numbers{whose}, which strew cannot ({op})")
        given = {each.name: each.default_value for each in op._schema.arguments}
        given |= dict(zip(given, args, strict=False)) | kwargs
        with torch.autocast(self._seed.device.type, enabled=False):
            made = way(self, _Request(given))
        return args[0].copy_(made) if name.endswith("_") else made

    def bits(self, sizes: Any, dtype: Any) -> Any:
        self.stream += 1
        return torch.ops.strew.random_bits(self._seed, sizes, self.stream, dtype)

    def uniform(self, sizes: Any, dtype: Any = torch.float32) -> Any:
        """In [0, 1), with as many bits as the type holds exactly."""
        digits = 1 - round(math.log2(torch.finfo(dtype).eps))
        bits = self.bits(sizes, torch.int32 if digits < 32 else torch.int64)
        return (bits & (2**digits - 1)).to(dtype) * 2.0**-digits

    def normal(self, sizes: Any, dtype: Any) -> Any:
        """By Box and Muller's transform."""
        wide = torch.promote_types(dtype, torch.float32)
        length = (-2 * (1 - self.uniform(sizes, wide)).log()).sqrt()
        return length * (math.tau * self.uniform(sizes, wide)).cos()


class _Request(dict[str, Any]):
    """An op's arguments by name."""

    @property
    def sizes(self) -> Any:
        if self.get("size") is not None:
            return self["size"]
        given = (self[name] for name in ("self", "input", "mean", "std") if name in self)
        return torch.broadcast_shapes(*(each.shape for each in given if torch.is_tensor(each)))

    def dtype(self, otherwise: Any = None) -> Any:
        like = next(filter(torch.is_tensor, self.values()), None)
        return self.get("dtype") or (
            (otherwise or torch.get_default_dtype()) if like is None else like.dtype
        )


def _dropout(draws: Draws, op: _Request) -> Any:
    x, p = op["input"], op["p"] if op["train"] is not False else 0
    is_kept = draws.uniform(x.shape) >= p
    return x * is_kept * (1 / (1 - p) if p < 1 else 0), is_kept


def _bernoulli(draws: Draws, op: _Request) -> Any:
    p = op["self"] if op.get("p") is None else op["p"]
    return (draws.uniform(op.sizes) < p).to(op.dtype())


def _randint(draws: Draws, op: _Request) -> Any:
    low = op.get("low") or 0
    bits = draws.bits(op.sizes, torch.int64) & (2**63 - 1)
    return (bits % (op["high"] - low) + low).to(op.dtype(torch.int64))


def _normal(draws: Draws, op: _Request) -> Any:
    return (draws.normal(op.sizes, op.dtype()) * op.get("std", 1) + op.get("mean", 0)).to(
        op.dtype()
    )


def _exponential(draws: Draws, op: _Request) -> Any:
    # As in PyTorch it is never 0, whose logarithm Gumbel noise would take.
    times = -(-draws.uniform(op.sizes)).log1p().clamp(max=-(2.0**-25))
    return (times / op.get("lambd", 1)).to(op.dtype())


def _multinomial(draws: Draws, op: _Request) -> Any:
    """The winners of a race whose times are exponential, at the given rates."""
    rates, count = op["self"].float(), op["num_samples"]
    if op["replacement"]:
        rates = rates.unsqueeze(-2).expand(*rates.shape[:-1], count, rates.shape[-1])
    speeds = rates / _exponential(draws, _Request(self=rates))
    return speeds.argmax(-1) if op["replacement"] else speeds.topk(count).indices


_WAYS: dict[str, Callable[[Draws, _Request], Any]] = {
    "native_dropout": _dropout,
    "bernoulli": _bernoulli,
    "rand": lambda draws, op: draws.uniform(op.sizes, op.dtype()),
    "uniform": lambda draws, op: (
        draws.uniform(op.sizes, op.dtype()) * (op["to"] - op["from"]) + op["from"]
    ),
    "randn": _normal,
    "normal": _normal,
    "randint": _randint,
    "exponential": _exponential,
    "multinomial": _multinomial,
    "randperm": lambda draws, op: (
        draws.bits([op["n"]], torch.int64).argsort().to(op.dtype(torch.int64))
    ),
}
