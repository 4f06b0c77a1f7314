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
from .model import build, shorten, trace_passes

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
    # What the peak has beyond weights and results that is not the layers', such as logits.
    outside_layers: float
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
        whole = build(config)
        self.parameter_count = sum(each.numel() for each in whole.parameters())
        self._width = int(config.hidden_size)
        models = [shorten(whole, count) for count in (_DEPTH - 1, _DEPTH)]
        self.model, self._traced = models[1], [trace_passes(each, job) for each in models]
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

        def weight_bytes(report: Report) -> float:
            return float(sum(y["bytes"] for y in report["arguments"] if y["name"] in weights))

        def result_bytes(report: Report) -> float:
            return float(sum(y["bytes"] for y in report["results"]))

        def activations(report: Report) -> float:
            return float(report["peak_bytes"] - weight_bytes(report) - result_bytes(report))

        return _Pass(
            _STEADY_SLOWDOWN * seconds + toll,
            _STEADY_SLOWDOWN * max(seconds - whole(compute), 0) + toll,
            whole(wire),
            whole(lambda x: x["matmul_flops"]),
            whole(lambda x: x["peak_bytes"]),
            whole(weight_bytes),
            whole(result_bytes),
            max(activations(deeper) - _DEPTH * growth(activations), 0),
            deeper,
        )

    def _train(self, layout: Layout, recompute: str) -> Estimate:
        stage, passes = layout.without_pipeline(), layout.passes(self.job.batch)
        last = self._pass(0, stage, recompute)
        each = self._pass(0, dataclasses.replace(stage, dp=1), recompute)
        # Replicas combine their gradients after the last pass, in f32 where that pass has bf16.
        combining = (
            2 * (_STEADY_SLOWDOWN + _WIRE_TOLL) * max(last.wire_seconds - each.wire_seconds, 0)
        )
        traffic = (_UPDATE_TRAFFIC + (passes - 1) * _ACCUMULATION_TRAFFIC) * last.weights
        once = (combining + traffic / self.hardware["memory_bandwidth"]) / layout.pp
        # A pipeline fills and drains for as long as these passes would take.
        turns = (passes + (layout.pp - 1) / layout.interleave) / layout.pp
        handing = (passes + layout.pp - 1) * self._hand_over_seconds(layout)
        seconds = turns * each.seconds + handing + once
        busy = (
            passes * (each.seconds - each.exposed_seconds) / layout.pp
            + once
            - combining / layout.pp
        )
        return Estimate(
            layout, recompute, seconds, seconds - busy, self._memory(layout, last), last.report
        )

    def _hand_over_seconds(self, layout: Layout) -> float:
        """For each microbatch, a stage takes and gives an activation and a gradient, in bf16."""
        size = 2 * layout.microbatch * self.job.sequence * self._width / (layout.cp * layout.tp)
        count = 4 * layout.interleave if layout.pp > 1 else 0
        wire = "link" if layout.gpus <= self.hardware["node_size"] else "network"
        return float(count * size / self.hardware[f"{wire}_bandwidth"])

    def _memory(self, layout: Layout, one: _Pass) -> dict[str, float]:
        passes, pp = layout.passes(self.job.batch), layout.pp
        saved = one.peak - one.weights - one.results - one.outside_layers
        # The first rank has the most microbatches in flight.
        in_flight = min(passes, pp + (pp - 1) / layout.interleave * (layout.interleave > 1))
        # A stage gathers its weights once, in bf16, and sums their gradients before it scatters them.
        gathered = (
            one.weights * layout.fsdp * layout.cp if pp > 1 and layout.fsdp * layout.cp > 1 else 0
        )
        return {
            "weights": (one.weights + gathered / 2) / pp,
            "gradients": (one.results * (2 if passes > 1 and pp == 1 else 1) + gathered) / pp,
            "optimizer": 2 * one.weights / pp,
            "activations": saved * in_flight / pp + one.outside_layers,
        }

    def _serve(self, layout: Layout) -> Estimate:
        prefill, decode = (self._pass(i, dataclasses.replace(layout, dp=1), "auto") for i in (0, 1))
        rest = max(prefill.peak, decode.peak) - decode.weights - decode.results
        memory = {"weights": decode.weights, "cache": decode.results, "activations": rest}
        times = decode.seconds, decode.exposed_seconds
        return Estimate(layout, "none", *times, memory, decode.report, prefill.seconds)

    def estimate(self, layout: Layout, recompute: str) -> Estimate:
        """If it does not fit, `auto` gives the leanest."""
        if self.job.serves:
            if layout.pp > 1:
                raise ValueError("--serve plans no pipeline: pp must be 1")
            return self._serve(layout)
        if layout.pp * layout.interleave > self.layers:
            raise ValueError(
                f"{self.layers} layers are too few for {layout.pp * layout.interleave} stages"
            )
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
