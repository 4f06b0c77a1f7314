"""PyTorch's DTensor, eager, as a peer. Usage: python -m bench.peer_dtensor plans | time SIZE. Prints JSON."""

import functools
import itertools
import json
import math
import os
import statistics
import sys
import tempfile
import time
from queue import Empty
from typing import Any

import torch
import torch.distributed as dist
from torch._subclasses.fake_tensor import FakeTensor
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor, placement_types
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._python_dispatch import TorchDispatchMode

from bench import cases
from bench.evaluate import COMMON, Ops, evaluate, mismatch, reference
from bench.graph import Graph, Placements
from bench.score import Collective, Plan

PATIENCE = 400
KINDS = {
    "all_reduce": "all_reduce",
    "all_gather_into_tensor": "all_gather",
    "reduce_scatter_tensor": "reduce_scatter",
    "shard_dim_alltoall": "all_to_all",
}


def _placements(placements: Placements) -> list[Any]:
    return [Replicate() if dim is None else Shard(dim) for dim in placements]


@functools.cache
def _causal_mask(rows: int, columns: int, mesh: DeviceMesh, device: torch.device) -> DTensor:
    return DTensor.from_local(torch.full((rows, columns), -math.inf, device=device).triu(1), mesh)


def run(graph: Graph, mesh: DeviceMesh, inputs: list[DTensor]) -> list[DTensor]:
    ops: Ops = {
        **COMMON,
        **{
            name: lambda v, x: getattr(torch, v.op)(x)
            for name in ("exp", "log", "tanh", "rsqrt", "sigmoid")
        },
        "softmax": lambda _, x: x.softmax(-1),
        "causal": lambda _, x: x + _causal_mask(*x.shape[-2:], mesh, x.device),
        "sum": lambda v, x: x.sum(v.attr, keepdim=True),
        "max": lambda v, x: x.amax(v.attr, keepdim=True),
        "mean": lambda v, x: x.mean(v.attr, keepdim=True),
        "permute": lambda v, x: x.permute(v.attr),
        "cat": lambda v, *xs: torch.cat(xs, v.attr),
        "lookup": lambda _, table, ids: torch.nn.functional.embedding(ids, table),
        "redistribute": lambda v, x: x.redistribute(mesh, _placements(v.attr)),
    }
    results = zip(evaluate(graph, ops, inputs), graph.outputs, strict=True)
    return [x.redistribute(mesh, _placements(placements)) for x, (_, placements) in results]


def _distribute(graph: Graph, mesh: DeviceMesh, tensors: list[torch.Tensor]) -> list[DTensor]:
    pairs = zip(tensors, graph.inputs.values(), strict=True)
    return [
        distribute_tensor(x, mesh, _placements(placements), src_data_rank=None)
        for x, placements in pairs
    ]


class _Recorder(TorchDispatchMode):  # type: ignore[misc]  # Lint runs without PyTorch.
    """Sees the local ops of rank 0, which holds the largest shards."""

    def __init__(self) -> None:
        super().__init__()
        self.plan: Plan = {"collectives": [], "matmul_flops": 0}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if DTensor in types:
            return NotImplemented
        result, name = func(*args, **(kwargs or {})), func.overloadpacket.__name__
        if FakeTensor in types:  # DTensor's own shape inference
            return result
        if name in ("mm", "bmm", "mv", "dot"):
            self.plan["matmul_flops"] += 2 * args[0].shape[-1] * result.numel()
        elif name in KINDS:
            ranks = dist.distributed_c10d._resolve_process_group(args[-1]).size()
            size = max(args[0].numel(), result.numel()) * result.element_size()
            self.plan["collectives"].append(Collective(kind=KINDS[name], ranks=ranks, bytes=size))
        elif "c10d" in func.namespace and name not in ("wait_tensor", "_wrap_tensor_autograd"):
            raise NotImplementedError(f"uncounted collective {func}")
        return result


def _all_to_all(
    x: torch.Tensor, gather_dim: int, shard_dim: int, mesh: DeviceMesh, axis: int
) -> Any:
    return torch.ops._dtensor.shard_dim_alltoall(
        x, gather_dim, shard_dim, mesh.get_group(axis).group_name
    )


def plan(graph: Graph) -> Plan:
    """DTensor at its best: the all-to-all that it uses on GPUs, and flattened meshes to merge collectives."""
    placement_types.shard_dim_alltoall = _all_to_all
    mesh = init_device_mesh("cpu", tuple(graph.mesh.values()), mesh_dim_names=tuple(graph.mesh))
    for count in range(2, len(graph.mesh) + 1):
        for axes in itertools.combinations(graph.mesh, count):
            mesh[axes]._flatten()
    tensors = [
        torch.empty(v.shape, dtype=torch.int64 if v.op == "ids" else None, device="meta")
        for v in graph.inputs
    ]
    inputs = _distribute(graph, mesh, tensors)
    recorder = _Recorder()
    with recorder:
        run(graph, mesh, inputs)
    return recorder.plan


def _put_plan(name: str, queue: Any) -> None:
    graph = cases.build(name, "large")
    dist.init_process_group(
        "fake", store=FakeStore(), rank=0, world_size=math.prod(graph.mesh.values())
    )
    try:
        queue.put(plan(graph))
    except Exception as error:  # a failure is this peer's result
        queue.put(f"raises {type(error).__name__}: {str(error).splitlines()[0][:120]}")


def plans() -> dict[str, Plan | str]:
    """A process per case, since DTensor caches meshes and their groups."""
    context, results = torch.multiprocessing.get_context("fork"), {}
    for name in cases.CASES:
        queue = context.Queue()
        process = context.Process(target=_put_plan, args=(name, queue))
        start = time.perf_counter()
        process.start()
        try:
            results[name] = queue.get(timeout=PATIENCE)
        except Empty:
            results[name] = f"no plan within {PATIENCE} s"
            process.kill()
        print(f"{name}: {time.perf_counter() - start:.1f} s", file=sys.stderr)
    return results


def _print_run_seconds(rank: int, size: str, folder: str) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    graph, mesh = cases.timed_llama(size), init_device_mesh("cpu", (2,))
    arrays = graph.random_inputs(0)
    inputs = _distribute(graph, mesh, [torch.from_numpy(x) for x in arrays])
    if wrong := mismatch(
        [x.full_tensor().numpy() for x in run(graph, mesh, inputs)], reference(graph, arrays)
    ):
        sys.exit(wrong)
    times = []
    for _ in range(30):
        start = time.perf_counter()
        run(graph, mesh, inputs)
        times.append(time.perf_counter() - start)
    if rank == 0:
        print(json.dumps(statistics.median(times)))
    dist.destroy_process_group()


def main() -> None:
    match sys.argv[1:]:
        case ["plans"]:
            print(json.dumps(plans()))
        case ["time", size]:
            with tempfile.TemporaryDirectory() as folder:
                torch.multiprocessing.spawn(_print_run_seconds, args=(size, folder), nprocs=2)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
