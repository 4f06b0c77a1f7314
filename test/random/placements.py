"""Random meshes, shardings and hardware profiles, as text."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from random import Random


def draw_mesh(rng: Random, most_ranks: int) -> list[int]:
    while True:
        mesh = [rng.choice([1, 2, 2, 2, 3, 3, 4, 4, 5, 6]) for _ in range(rng.choice([1, 2, 2, 3]))]
        if 1 < prod(mesh) <= most_ranks:
            return mesh


def draw_hardware(rng: Random) -> dict[str, float | str]:
    """Figures far apart, so that plans get chosen that no real machine would want."""
    return {
        "flops": 10 ** rng.uniform(5, 12),
        "memory_bandwidth": 10 ** rng.uniform(5, 12),
        "link_bandwidth": 10 ** rng.uniform(6, 12),
        "link_latency": rng.choice([0, 0, 1e-9, 1e-6]),
        # For a GPU, the schedule overlaps collectives.
        "device": rng.choice(["cpu", "gpu"]),
    }


def divisors(number: int) -> list[int]:
    return [each for each in range(1, number + 1) if number % each == 0]


@dataclass
class _Placer:
    rng: Random
    # For each dimension, the sizes that the ranks' pieces have so far; None if it is dynamic.
    pieces: list[set[int] | None]
    combiner: str

    def axis(self, size: int) -> str:
        if size in (4, 6) and self.rng.random() < 0.25:
            major = self.rng.choice(divisors(size)[1:-1])
            return (
                f"split({major}: {self.part(major)}, {size // major}: {self.part(size // major)})"
            )
        return self.part(size)

    def part(self, ranks: int) -> str:
        kind = self.rng.choices(
            ["shard", "replicate", "?", "partial"], [12 if self.pieces else 0, 3, 2, 2]
        )[0]
        if kind == "partial":
            return f"partial({self.combiner})"
        return self.shard(ranks) if kind == "shard" else kind

    def shard(self, ranks: int) -> str:
        dim = self.rng.randrange(len(self.pieces))
        pieces = self.pieces[dim]
        if (
            pieces
            and len(pieces) == 1
            and min(pieces) > ranks
            and min(pieces) % ranks == 0
            and self.rng.random() < 0.5
        ):
            share = min(pieces) // ranks
            self.pieces[dim] = {share}
            if self.rng.random() < 0.6:
                return f"shard({dim}, groups = {self.rng.choice(divisors(share)[1:])})"
            ends = sorted({self.rng.randrange(1, share), self.rng.randrange(1, share), share})
            sizes = [(end - start) * ranks for start, end in zip([0, *ends], ends, strict=False)]
            return f"shard({dim}, groups = {sizes})"
        unit = self.rng.choice([1, 1, 1, 1, 1, 2, 3])
        if pieces:
            chunks = {piece: -(-piece // (unit * ranks)) * unit for piece in pieces}
            self.pieces[dim] = {
                max(0, min(chunk, piece - rank * chunk))
                for piece, chunk in chunks.items()
                for rank in range(ranks)
            }
        return f"shard({dim})" if unit == 1 else f"shard({dim}, unit = {unit})"


def draw_sharding(
    rng: Random, mesh: Sequence[int], shape: Sequence[int | None], is_ordered: bool
) -> str:
    combiner = rng.choice(["sum", "sum", "sum", "prod", *(["max", "min"] if is_ordered else [])])
    placer = _Placer(rng, [None if size is None else {size} for size in shape], combiner)
    return f"<@mesh, [{', '.join(placer.axis(size) for size in mesh)}]>"
