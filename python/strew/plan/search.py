"""Walks from a likely layout to its neighbours, for as long as one of them is better."""

from collections.abc import Iterator
from dataclasses import replace

from .._progress import progress
from .estimate import Estimate, Estimator
from .layout import AXES, Layout, divisors

_MOST_ESTIMATES = 24
# Products of this many rows run at nearly their full rate.
_TOKENS_OF_A_PASS = 16384


class Search:
    """A `mesh` or a `microbatch` that is given stays as it is."""

    def __init__(
        self, estimator: Estimator, mesh: Layout | None, microbatch: int | None, recompute: str
    ) -> None:
        self._estimator, self._job = estimator, estimator.job
        self._mesh, self._microbatch, self._recompute = mesh, microbatch, recompute
        self._axes = ("dp", "tp") if self._job.serves else AXES
        self._found: dict[Layout, Estimate] = {}

    def _rank(self, estimate: Estimate) -> tuple[bool, float]:
        fits = self._estimator.fits(estimate)
        return not fits, estimate.seconds if fits else estimate.peak

    def _microbatches(self, mesh: Layout) -> list[int]:
        if self._job.batch % mesh.replicas:
            return []
        own = self._job.batch // mesh.replicas
        possible = [own] if self._job.serves else divisors(own)
        return [each for each in possible if self._microbatch in (None, each)]

    def _near(self, mesh: Layout, tokens: float) -> Iterator[Layout]:
        """The mesh with the microbatch that gives a GPU about as many tokens, if any will do."""
        if sizes := self._microbatches(mesh):
            wanted = tokens * mesh.cp * mesh.tp / self._job.sequence
            yield replace(mesh, microbatch=min(sizes, key=lambda x: max(x / wanted, wanted / x)))

    def _start(self, gpus: int) -> Layout:
        """Tensor parallelism only as far as the batch is too small to go round."""
        node = self._estimator.hardware["node_size"] or gpus
        meshes = [self._mesh] if self._mesh else []
        for inner in [] if self._mesh else divisors(gpus):
            tp = max(x for x in divisors(inner) if x <= node or self._job.serves)
            outer = {"dp" if self._job.serves else "fsdp": gpus // inner}
            meshes.append(Layout(**outer, cp=inner // tp, tp=tp))
        for mesh in meshes:
            for layout in self._near(mesh, _TOKENS_OF_A_PASS):
                return layout
        raise ValueError(
            f"a batch of {self._job.batch} does not divide into microbatches"
            + (f" of {self._microbatch}" if self._microbatch else "")
            + (f" for {self._mesh.replicas} replicas" if self._mesh else "")
        )

    def _around(self, layout: Layout) -> Iterator[Layout]:
        sizes = self._microbatches(layout)
        at = sizes.index(layout.microbatch)
        yield from (replace(layout, microbatch=each) for each in sizes[max(at - 1, 0) : at + 2])
        tokens = layout.microbatch * self._job.sequence / (layout.cp * layout.tp)
        for mesh in [] if self._mesh else layout.neighbours(self._axes):
            # Even weights that are sharded alone must fit, with their state.
            state = (2 if self._job.serves else 16) * self._estimator.parameter_count
            if state / (mesh.gpus / mesh.dp) <= self._estimator.limit or mesh.dp < layout.dp:
                yield from self._near(mesh, tokens)

    def run(self, gpus: int) -> list[Estimate]:
        """The best first. Those that do not fit are last, the leanest first."""
        waiting, visited = [self._start(gpus)], set[Layout]()
        while waiting:
            for layout in waiting:
                if layout not in self._found and len(self._found) < _MOST_ESTIMATES:
                    with progress(f"layout {len(self._found) + 1}: {layout}"):
                        self._found[layout] = self._estimator.estimate(layout, self._recompute)
            best = min(self._found.values(), key=self._rank).layout
            waiting = [] if best in visited else [*self._around(best)]
            visited.add(best)
        return sorted(self._found.values(), key=self._rank)
