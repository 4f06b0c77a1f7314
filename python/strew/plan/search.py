"""Walks from a likely layout to its neighbours, for as long as one of them is better."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from .._progress import progress
from .estimate import Estimate, Estimator
from .layout import AXES, Layout, divisors
from .placements import count_experts

_MOST_ESTIMATES = 24
# Products of this many rows run at nearly their full rate.
_TOKENS_OF_A_PASS = 16384
# With so many microbatches for each stage, a pipeline idles for a fifth of its time.
_PASSES_OF_A_STAGE = 4


class Search:
    """A `mesh`, `microbatch` or `interleave` that is given stays as it is."""

    def __init__(
        self,
        estimator: Estimator,
        mesh: Layout | None,
        microbatch: int | None,
        interleave: int | None,
        recompute: str,
    ) -> None:
        self._estimator, self._job = estimator, estimator.job
        self._mesh, self._microbatch, self._recompute = mesh, microbatch, recompute
        self._interleave, self._experts = interleave, count_experts(estimator.model)
        if mesh and mesh.ep > self._experts:
            raise ValueError(f"ep={mesh.ep} is more than the model's {self._experts} expert(s)")
        self._axes = ("dp", "ep", "tp") if self._job.serves else AXES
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
            if mesh.pp > 1:
                wanted = min(wanted, sizes[-1] / (_PASSES_OF_A_STAGE * mesh.pp))
            size = min(sizes, key=lambda x: max(x / wanted, wanted / x))
            yield replace(mesh, microbatch=size, interleave=self._interleaves(mesh)[0])

    def _interleaves(self, mesh: Layout) -> list[int]:
        if mesh.pp == 1 or self._interleave:
            return [self._interleave if mesh.pp > 1 and self._interleave else 1]
        return [1, *(each for each in (2, 4) if each * mesh.pp <= self._estimator.layers)]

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

    def _pipelined_starts(self, gpus: int) -> Iterator[Layout]:
        """Single steps do not lead from FSDP to a deep pipeline, since the first ones do not fit."""
        if self._mesh or self._job.serves:
            return
        node = math.gcd(self._estimator.hardware["node_size"] or gpus, gpus)
        inner = {"ep": math.gcd(self._experts, node)} if self._experts > 1 else {"tp": node}
        divided = math.prod(inner.values())
        for pp in divisors(gpus // divided)[1:]:
            mesh = Layout(pp=pp, fsdp=gpus // divided // pp, **inner)
            if self._is_possible(mesh):
                yield from self._near(mesh, _TOKENS_OF_A_PASS)

    def _is_possible(self, mesh: Layout) -> bool:
        """Even weights that are sharded alone must fit, with their state."""
        of_each = (2 if self._job.serves else 16) / (mesh.fsdp * mesh.cp)
        of_each += 6 if mesh.pp > 1 and mesh.fsdp * mesh.cp > 1 else 0
        state = of_each * self._estimator.parameter_count / (mesh.pp * mesh.ep * mesh.tp)
        stages = mesh.pp * (self._interleave or 1)
        return (
            state <= self._estimator.limit
            and self._experts % mesh.ep == 0
            and (mesh.pp == 1 or stages <= self._estimator.layers)
        )

    def _around(self, layout: Layout) -> Iterator[Layout]:
        sizes = self._microbatches(layout)
        at = sizes.index(layout.microbatch)
        yield from (replace(layout, interleave=each) for each in self._interleaves(layout))
        yield from (replace(layout, microbatch=each) for each in sizes[max(at - 1, 0) : at + 2])
        tokens = layout.microbatch * self._job.sequence / (layout.cp * layout.tp)
        # Until one fits, each mesh is tried with its smallest microbatch.
        tokens = tokens if self._estimator.fits(self._found[layout]) else 1
        for mesh in [] if self._mesh else layout.neighbours(self._axes):
            if self._is_possible(mesh) or (
                mesh.dp < layout.dp and (mesh.pp, mesh.ep) == (layout.pp, layout.ep)
            ):
                yield from self._near(mesh, tokens)

    def _may_go_on(self) -> bool:
        """For twice as long while nothing fits."""
        has_answer = any(map(self._estimator.fits, self._found.values()))
        return len(self._found) < _MOST_ESTIMATES * (1 if has_answer else 2)

    def run(self, gpus: int) -> list[Estimate]:
        """The best first. Those that do not fit are last, the leanest first."""
        waiting, visited = (
            [self._start(gpus), *itertools.islice(self._pipelined_starts(gpus), 2)],
            set[Layout](),
        )
        while waiting:
            for layout in waiting:
                if layout not in self._found and self._may_go_on():
                    with progress(f"layout {len(self._found) + 1}: {layout}"):
                        self._found[layout] = self._estimator.estimate(layout, self._recompute)
            best = min(self._found.values(), key=self._rank).layout
            waiting = [] if best in visited else [*self._around(best)]
            visited.add(best)
        return sorted(self._found.values(), key=self._rank)
