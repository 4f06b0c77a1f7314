"""What a layout costs: the compiler's reports on two layers and on three, carried on to all layers."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from .. import _compiler
from .._report import Report
from .layout import Job, Layout
from .model import build, trace_passes, with_layers

# The first and the last layer are planned unlike the others, so the one that is added lies between.
_DEPTH = 3
POLICIES = ("none", "selective", "full")
# The rest of a GPU's memory is left to its driver, to NCCL and to the allocator's waste.
_USABLE_SHARE = 0.92
# In multiples of the f32 weights' bytes: AdamW reads four tensors and writes three, and clipping
# reads one. Adding a gradient to another reads two and writes one.
_UPDATE_TRAFFIC, _ACCUMULATION_TRAFFIC = 8, 3
# What published steps take beyond their timelines. A chip that is busy for minutes is slower than in a
# benchmark, and launches leave gaps. A collective waits for its slowest rank, and takes
# multiprocessors from whatever runs beside it. One over fsdp starts far ahead, and so waits less.
# docs/hardware.md has the fit.
_STEADY_SLOWDOWN, _WIRE_TOLL, _PREFETCH_TOLL = 1.15, 0.8, 0.3


@dataclass(frozen=True)
class _Pass:
    """One call of the model with all its layers, on the busiest GPU."""

    seconds: float
    exposed_seconds: float
    wire_seconds: float
    flops: float
    peak: float
    weights: float
    results: float
    report: Report


@dataclass(frozen=True)
class Estimate:
    layout: Layout
    # A policy, or `auto` for something between two.
    recompute: str
    seconds: float
    exposed_seconds: float
    # By kind.
    memory: dict[str, float]
    # Of three layers.
    report: Report
    prefill_seconds: float = 0

    @property
    def peak(self) -> float:
        return sum(self.memory.values())


def _mix(low: Estimate, high: Estimate, limit: float) -> Estimate:
    """As if just enough of the layers followed the second policy."""
    share = (low.peak - limit) / (low.peak - high.peak)

    def between(a: float, b: float) -> float:
        return a + share * (b - a)

    return dataclasses.replace(
        high,
        recompute="auto",
        seconds=between(low.seconds, high.seconds),
        exposed_seconds=between(low.exposed_seconds, high.exposed_seconds),
        memory={kind: between(low.memory[kind], high.memory[kind]) // 1 for kind in low.memory},
    )


class Estimator:
    def __init__(self, config: Any, job: Job) -> None:
        self.job, self.layers = job, int(config.num_hidden_layers)
        self.hardware = self._describe_hardware()
        self.limit: float = _USABLE_SHARE * self.hardware["memory"]
        models = [build(with_layers(config, count)) for count in (_DEPTH - 1, _DEPTH)]
        self.model, self._traced = models[1], [trace_passes(each, job) for each in models]
        shallow, deeper = (sum(x.numel() for x in each.parameters()) for each in models)
        self.parameter_count = deeper + (self.layers - _DEPTH) * (deeper - shallow)
        self._pass = functools.cache(self._compile)

    def _describe_hardware(self) -> dict[str, Any]:
        empty = b"func.func @main() { return }"
        request = _compiler.Request(empty, hardware=self.job.hardware, counts_back_end=False)
        hardware: dict[str, Any] = _compiler.ask(request).report["hardware"]
        if not hardware["memory"]:
            raise ValueError(f'the profile {self.job.hardware} does not give a rank\'s "memory"')
        return hardware

    def _compile(self, which: int, layout: Layout, recompute: str) -> _Pass:
        requests = [x[which].request(layout, self.job.hardware, recompute) for x in self._traced]
        with ThreadPoolExecutor() as threads:
            shallow, deeper = (answer.report for answer in threads.map(_compiler.ask, requests))
        weights = {name for name, _ in self.model.named_parameters()}

        def growth(figure: Callable[[Report], float]) -> float:
            return figure(deeper) - figure(shallow)

        def whole(figure: Callable[[Report], float]) -> float:
            return figure(deeper) + (self.layers - _DEPTH) * growth(figure)

        def compute(report: Report) -> float:
            return float(report["step_seconds"] - report["exposed_seconds"])

        def wire(report: Report, weigh: Callable[[list[str]], float] = lambda _: 1) -> float:
            return math.fsum(
                weigh(x["axes"]) * x["modelled_seconds"] * (x["count"] or 1)
                for x in report["collectives"]
            )

        def tolled(report: Report) -> float:
            return wire(report, lambda axes: _PREFETCH_TOLL if "fsdp" in axes else _WIRE_TOLL)

        # The head hides some of the first layers' collectives, but not those of all.
        layer = max(growth(lambda x: x["step_seconds"]), growth(compute), growth(wire))
        seconds = deeper["step_seconds"] + (self.layers - _DEPTH) * layer
        toll = whole(tolled)
        return _Pass(
            _STEADY_SLOWDOWN * seconds + toll,
            _STEADY_SLOWDOWN * max(seconds - whole(compute), 0) + toll,
            whole(wire),
            whole(lambda x: x["matmul_flops"]),
            whole(lambda x: x["peak_bytes"]),
            whole(lambda x: sum(y["bytes"] for y in x["arguments"] if y["name"] in weights)),
            whole(lambda x: sum(y["bytes"] for y in x["results"])),
            deeper,
        )

    def _train(self, layout: Layout, recompute: str) -> Estimate:
        last, passes = self._pass(0, layout, recompute), layout.passes(self.job.batch)
        each = self._pass(0, dataclasses.replace(layout, dp=1), recompute)
        # Replicas combine their gradients after the last pass, in f32 where that pass has bf16.
        combining = (
            2 * (_STEADY_SLOWDOWN + _WIRE_TOLL) * max(last.wire_seconds - each.wire_seconds, 0)
        )
        earlier = passes - 1
        traffic = (_UPDATE_TRAFFIC + earlier * _ACCUMULATION_TRAFFIC) * last.weights
        return Estimate(
            layout,
            recompute,
            passes * each.seconds + combining + traffic / self.hardware["memory_bandwidth"],
            passes * each.exposed_seconds + combining,
            {
                "weights": last.weights,
                "gradients": last.results * (2 if earlier else 1),
                "optimizer": 2 * last.weights,
                "activations": last.peak - last.weights - last.results,
            },
            last.report,
        )

    def _serve(self, layout: Layout) -> Estimate:
        prefill, decode = (self._pass(i, dataclasses.replace(layout, dp=1), "auto") for i in (0, 1))
        rest = max(prefill.peak, decode.peak) - decode.weights - decode.results
        memory = {"weights": decode.weights, "cache": decode.results, "activations": rest}
        times = decode.seconds, decode.exposed_seconds
        return Estimate(layout, "none", *times, memory, decode.report, prefill.seconds)

    def estimate(self, layout: Layout, recompute: str) -> Estimate:
        """If it does not fit, `auto` gives the leanest."""
        if self.job.serves:
            return self._serve(layout)
        if recompute != "auto":
            return self._train(layout, recompute)
        for low, high in itertools.pairwise(POLICIES):
            if self.fits(fuller := self._train(layout, low)):
                return fuller
            if self.fits(leaner := self._train(layout, high)):
                return _mix(fuller, leaner, self.limit)
        return leaner

    def fits(self, estimate: Estimate) -> bool:
        return estimate.peak <= self.limit

    def tokens_per_second(self, estimate: Estimate) -> float:
        return self.job.batch * (1 if self.job.serves else self.job.sequence) / estimate.seconds

    def mfu(self, estimate: Estimate) -> float:
        """The flops that one GPU would need with nothing recomputed, over what all could do."""
        alone = self._pass(int(self.job.serves), Layout(), "auto")
        possible = estimate.seconds * estimate.layout.gpus * self.hardware["bf16_flops"]
        return float(alone.flops * self.job.batch / possible)
