"""What strew-run really holds: the runtime's own count, and the process's peak as Linux sees it."""

import dataclasses
import json
import os
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench import cases, product
from bench.emit import emit
from bench.graph import Graph
from bench.models import SIZES, attend
from bench.product import require

MIB = 1 << 20
RANKS = 2
# Of the ranks' matrix products, which a tiny program does not fill.
PACKING_BUFFERS = 4 * MIB


@dataclasses.dataclass(frozen=True)
class Usage:
    predicted: int
    allocated: int
    resident: int


def measure(graph: Graph, repeats: int = 3) -> Usage:
    """Runs a library, so that the compiler's memory is not counted."""
    with tempfile.TemporaryDirectory() as name:
        source, library, plan, stats = (
            Path(name, file) for file in ("in.mlir", "out.so", "plan.json", "stats.json")
        )
        source.write_text(emit(graph))
        product.call("strew-compile", source, "-o", library, f"--report={plan}")
        flags = [f"--repeat={repeats}", f"--statistics={stats}"]
        run = subprocess.Popen(
            [product.tool_path("strew-run"), library, *flags],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        _, status, resources = os.wait4(run.pid, 0)
        run.returncode = os.waitstatus_to_exitcode(status)
        require(run.returncode == 0, f"strew-run exited {run.returncode}")
        return Usage(
            json.loads(plan.read_text())["peak_bytes"],
            json.loads(stats.read_text())["allocated_bytes"],
            1024 * resources.ru_maxrss,
        )


def within_bounds(graph: Callable[[], Graph]) -> str:
    """The fixed overhead is all that the process holds for a tiny program: mostly its libraries."""
    used, fixed = measure(graph()), measure(cases.timed_llama("small")).resident
    return require(
        used.allocated <= used.predicted
        and used.resident <= 1.2 * RANKS * used.allocated + fixed + PACKING_BUFFERS,
        f"a rank allocated {used.allocated / MIB:.1f} MiB of {used.predicted / MIB:.1f} predicted;"
        f" the process held {used.resident / MIB:.1f}, of which {fixed / MIB:.1f} are fixed",
    )


def large_blocks() -> Graph:
    """Large enough that the fixed overhead hides nothing."""
    return cases.timed_llama("prefill", layers=24)


def repeats() -> str:
    few, many = (measure(cases.timed_llama("short"), count).resident for count in (10, 1000))
    return require(
        many <= few + MIB, f"{few / MIB:.1f} MiB for 10 repeats, {many / MIB:.1f} for 1,000"
    )


def attention(sequence: int) -> Graph:
    graph, n = Graph({"tp": RANKS}), SIZES["long"]
    shape = (1, n.heads, sequence, n.width // n.heads)
    graph.output(attend(*(graph.input(shape, 1) for _ in range(3))), 1)
    return graph


def longer_sequence() -> str:
    short, long = (measure(attention(sequence), 1).allocated for sequence in (1024, 10240))
    return require(
        long <= 11 * short, f"{short / MIB:.1f} MiB for 1,024 tokens, {long / MIB:.1f} for 10,240"
    )


CASES: dict[str, Callable[[], str]] = {
    **{
        size: partial(within_bounds, partial(cases.timed_llama, size))
        for size in ("prefill", "long", "short")
    },
    "24_layers": partial(within_bounds, large_blocks),
    "repeats": repeats,
    "sequence": longer_sequence,
}


def check(name: str) -> str:
    return CASES[name]()
