"""JAX (Shardy and XLA) as a peer. Usage: python -m bench.peer_xla plans | compile LAYERS | time SIZE. Prints JSON."""

import json
import math
import os
import re
import statistics
import sys
import time
from typing import Any

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = (
    f"--xla_force_host_platform_device_count={2 if 'time' in sys.argv else 64}"
)

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from bench import cases
from bench.evaluate import evaluate, mismatch, numpy_like, reference
from bench.graph import Graph, Placements
from bench.score import Collective, Plan

KINDS = {
    "all-reduce": "all_reduce",
    "all-gather": "all_gather",
    "reduce-scatter": "reduce_scatter",
    "all-to-all": "all_to_all",
    "collective-permute": "exchange",
}
INSTRUCTION = re.compile(r"^\s*(?:ROOT )?(%\S+) = (.*?) ([a-z-]+)\((.*?)\)(.*)$", re.MULTILINE)


def lower(graph: Graph) -> Any:
    sizes = tuple(graph.mesh.values())
    mesh = Mesh(np.array(jax.devices()[: math.prod(sizes)]).reshape(sizes), tuple(graph.mesh))

    def sharding(rank: int, placements: Placements) -> NamedSharding:
        axes = [
            tuple(a for a, d in zip(graph.mesh, placements, strict=True) if d == dim)
            for dim in range(rank)
        ]
        return NamedSharding(mesh, PartitionSpec(*(group or None for group in axes)))

    ops = {
        **numpy_like(jax.numpy),
        "rsqrt": lambda _, x: jax.lax.rsqrt(x),
        "sigmoid": lambda _, x: jax.nn.sigmoid(x),
        "softmax": lambda _, x: jax.nn.softmax(x),
        "redistribute": lambda v, x: jax.lax.with_sharding_constraint(x, sharding(x.ndim, v.attr)),
    }
    function = jax.jit(
        lambda *inputs: evaluate(graph, ops, inputs),
        in_shardings=[sharding(len(v.shape), p) for v, p in graph.inputs.items()],
        out_shardings=[sharding(len(v.shape), p) for v, p in graph.outputs],
    )
    return function.lower(
        *(
            jax.ShapeDtypeStruct(v.shape, "int32" if v.op == "ids" else "float32")
            for v in graph.inputs
        )
    )


def _shapes(text: str) -> list[list[int]]:
    return [
        [int(size) for size in dims.split(",") if size]
        for dims in re.findall(r"\w+\[([\d,]*)\]", text)
    ]


def _elements(text: str) -> int:
    return sum(math.prod(shape) for shape in _shapes(text))


def _group_size(attributes: str) -> int:
    if listed := re.search(r"replica_groups=\{\{([\d,]+)\}", attributes):
        return listed[1].count(",") + 1
    if iota := re.search(r"replica_groups=\[\d+,(\d+)\]", attributes):
        return int(iota[1])
    if named := re.search(r"replica_groups=mesh\[(.*?)\].*? \{(.*?)\}", attributes):
        sizes = dict(re.findall(r"'(\w+)'=(\d+)", named[1]))
        return math.prod(
            int(part or sizes[axis])
            for axis, part in re.findall(r"'(\w+)'(?::\(\d+\)(\d+))?", named[2])
        )
    if "source_target_pairs" in attributes:
        return 2
    raise ValueError(f"unread replica groups: {attributes}")


def plan(graph: Graph) -> Plan:
    """Reads the optimised HLO. An all-reduce that is only sliced counts as the reduce-scatter it becomes on GPUs."""
    unfused = {
        "xla_disable_hlo_passes": "fusion,fusion-wrapper,cpu-all-reduce-combiner,dot-library-rewriter"
    }
    instructions = INSTRUCTION.findall(lower(graph).compile(compiler_options=unfused).as_text())
    types = {name: type_ for name, type_, *_ in instructions}

    def users(name: str) -> list[tuple[str, str]]:
        direct = [
            (n, t, op) for n, t, op, operands, _ in instructions if name in operands.split(", ")
        ]
        return [
            u
            for n, t, op in direct
            for u in (users(n) if op in ("bitcast", "reshape") else [(op, t)])
        ]

    result: Plan = {"collectives": [], "matmul_flops": 0}
    for name, type_, op, operands, attributes in instructions:
        names = re.findall(r"%[\w.-]+", operands)
        if op == "dot":
            contracted = re.findall(r"lhs_contracting_dims=\{([\d,]*)\}", attributes)[0]
            depth = math.prod(
                _shapes(types[names[0]])[0][int(dim)] for dim in contracted.split(",") if dim
            )
            result["matmul_flops"] += 2 * depth * _elements(type_)
        elif op in KINDS:
            kind, ranks = KINDS[op], _group_size(attributes)
            size = max(_elements(type_), sum(_elements(types[n]) for n in names))
            sliced = [
                user == "dynamic-slice" and _elements(t) * ranks <= size for user, t in users(name)
            ]
            if kind == "all_reduce" and sliced and all(sliced):
                kind = "reduce_scatter"
            result["collectives"].append(Collective(kind=kind, ranks=ranks, bytes=4 * size))
    return result


def plans() -> dict[str, Plan | str]:
    results: dict[str, Plan | str] = {}
    for name in cases.CASES:
        try:
            results[name] = plan(cases.build(name, "large"))
        except ValueError as error:
            if "divi" not in str(error):
                raise
            results[name] = "refuses uneven shards"
    return results


def compile_seconds(layers: int) -> dict[str, float]:
    """Shardy's propagation alone, without parsing or partitioning; then XLA's whole CPU compilation."""
    from jaxlib.mlir import ir, passmanager

    lowered = lower(cases.deep_llama(layers))
    traced = lowered.compiler_ir("stablehlo")
    times = []
    with traced.context:
        for _ in range(5):
            module = ir.Module.parse(str(traced))
            start = time.perf_counter()
            passmanager.PassManager.parse("builtin.module(sdy-propagation-pipeline)").run(
                module.operation
            )
            times.append(time.perf_counter() - start)
    start = time.perf_counter()
    lowered.compile()
    return {"propagate": statistics.median(times), "whole": time.perf_counter() - start}


def run_seconds(size: str) -> float:
    graph = cases.timed_llama(size)
    compiled, inputs = lower(graph).compile(), graph.random_inputs(0)
    placed = jax.device_put(inputs, list(compiled.input_shardings[0]))
    if wrong := mismatch([np.asarray(x) for x in compiled(*placed)], reference(graph, inputs)):
        sys.exit(wrong)
    times = []
    for _ in range(30):
        start = time.perf_counter()
        jax.block_until_ready(compiled(*placed))
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    match sys.argv[1:]:
        case ["plans"]:
            print(json.dumps(plans()))
        case ["compile", layers]:
            print(json.dumps(compile_seconds(int(layers))))
        case ["time", size]:
            print(json.dumps(run_seconds(size)))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
