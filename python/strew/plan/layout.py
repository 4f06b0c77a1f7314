"""A way to spread a job over GPUs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

# Rows that are sorted by expert lie with their experts only if ep is the first to cut them.
AXES = ("pp", "ep", "dp", "fsdp", "cp", "tp")


@dataclass(frozen=True)
class Job:
    """`batch` sequences of `sequence` tokens in a step."""

    batch: int
    sequence: int
    serves: bool
    hardware: str


@dataclass(frozen=True, order=True)
class Layout:
    """The degrees of pipeline, replicated, fully sharded, expert, context and tensor parallelism."""

    pp: int = 1
    dp: int = 1
    fsdp: int = 1
    ep: int = 1
    cp: int = 1
    tp: int = 1
    # The sequences in one pass of one of the `replicas`.
    microbatch: int = 1
    # The stages on each rank of pp.
    interleave: int = 1

    @property
    def replicas(self) -> int:
        return self.dp * self.fsdp * self.ep

    @property
    def gpus(self) -> int:
        return self.pp * self.replicas * self.cp * self.tp

    @property
    def mesh(self) -> dict[str, int]:
        """Without the axes of size 1."""
        return {axis: getattr(self, axis) for axis in AXES if getattr(self, axis) > 1} or {"dp": 1}

    def divides(self, batch: int) -> bool:
        return batch % (self.replicas * self.microbatch) == 0

    def passes(self, batch: int) -> int:
        return batch // (self.replicas * self.microbatch)

    def __str__(self) -> str:
        return ",".join(f"{axis}={size}" for axis, size in self.mesh.items())

    def without_pipeline(self) -> "Layout":
        return replace(self, pp=1, interleave=1)

    def neighbours(self, axes: tuple[str, ...]) -> Iterator["Layout"]:
        """Each moves a prime factor from one of the axes to another."""
        for source in axes:
            for factor in primes_of(getattr(self, source)):
                for target in (axis for axis in axes if axis != source):
                    sizes = {source: getattr(self, source) // factor}
                    yield replace(self, **sizes, **{target: getattr(self, target) * factor})


def divisors(number: int) -> list[int]:
    small = [each for each in range(1, math.isqrt(number) + 1) if number % each == 0]
    return sorted({*small, *(number // each for each in small)})


def primes_of(number: int) -> list[int]:
    return [each for each in divisors(number) if len(divisors(each)) == 2]
