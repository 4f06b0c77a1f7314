"""Times jobs that span torchrun's processes."""

import statistics
import time
from collections.abc import Callable, Mapping

import torch.distributed as dist

REPEATS = 5


def medians_in_turns(jobs: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    """In seconds. The jobs take turns, so that noise falls on all, and the first turn warms up."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(1 + REPEATS):
        for name, job in jobs.items():
            dist.barrier()
            start = time.perf_counter()
            job()
            dist.barrier()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(each[1:]) for name, each in times.items()}
