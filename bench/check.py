"""Measures strew against NumPy and its peers. README.md lists the checks."""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench import cases, memory, product, score
from bench.emit import emit, in_bf16, placements_text
from bench.evaluate import mismatch, reference
from bench.graph import Graph
from bench.product import Failure, Hardware, require

HERE = Path(__file__).parent
AUTO_CASES = [
    "megatron_mlp",
    "llama_tensor_parallel",
    "llama_fsdp_tensor_sequence",
    "llama_three_axes",
]
AUTO_CASES += ["gpt2_fused_qkv", "fsdp_training_step", "expert_parallel"]
# The most that strew's run time may be, as a share of the faster peer's.
RUN_SHARE = {"prefill": 0.85, "long": 0.26, "short": 0.25}
# The most that planning a block on a large mesh may take.
MESH_SECONDS = 2.0


def run_and_compare(
    graph: Graph, mlir: str, *flags: str, hardware: Hardware = score.SMALL_HARDWARE
) -> Any:
    inputs = graph.random_inputs(int(os.environ.get("STREW_SEED", 0)))
    arrays, stats = product.run(mlir, inputs, len(graph.outputs), *flags, hardware=hardware)
    wrong = mismatch(arrays, reference(graph, inputs))
    require(not wrong, wrong)
    return stats


def annotation_flags(graph: Graph) -> list[str]:
    flags = ["--mesh=" + ",".join(f"{axis}={size}" for axis, size in graph.mesh.items())]
    flags += [f"--arg={i}={placements_text(p)}" for i, p in enumerate(graph.inputs.values())]
    return flags + [f"--result={i}={placements_text(p)}" for i, (_, p) in enumerate(graph.outputs)]


def results(name: str) -> str:
    """Under both profiles, the results equal NumPy's and the runtime did what the report says."""
    graph = cases.build(name, "small")
    for hardware in (score.HARDWARE, score.SMALL_HARDWARE):
        stats = run_and_compare(graph, emit(graph), hardware=hardware)
        plan, _ = product.report(emit(graph), hardware=hardware)
        ran, told = (
            sorted((c["kind"], c["ranks"], c["bytes"]) for c in p["collectives"])
            for p in (stats, plan)
        )
        require(ran == told, f"ran {ran}, reported {told}")
        require(
            stats["matmul_flops"] == plan["matmul_flops"],
            "the flops that ran are not those reported",
        )
        held, peak = stats["allocated_bytes"], plan["peak_bytes"]
        require(held <= peak, f"a rank held {held} bytes, and the report said {peak}")
    return f"{len(ran)} collectives"


def upstream(name: str) -> str:
    """The same program without any strew op, annotated from the command line."""
    graph = cases.build(name, "small")
    stats = run_and_compare(graph, emit(graph, upstream=True), *annotation_flags(graph))
    return f"{len(stats['collectives'])} collectives"


def client(folder: Path, name: str) -> str:
    """A file that another compiler wrote gives its stored results, and its work is really shared out."""
    mlir, stored = (folder / f"{name}.mlir").read_text(), np.load(folder / f"{name}.npz")
    inputs, wanted = (
        [stored[key] for key in stored if key.startswith(prefix)] for prefix in ("in", "out")
    )
    case = json.loads((folder / "cases.json").read_text())[name]
    arrays, stats = product.run(mlir, inputs, len(wanted), *case["flags"])
    wrong = mismatch(arrays, wanted)
    require(not wrong, wrong)
    flops, whole = stats["matmul_flops"], case["unsharded_flops"]
    return require(0.05 * whole <= flops <= 0.6 * whole, f"a rank does {flops} flops of {whole}")


def plans(name: str) -> str:
    """The plan costs no more than the best one known; in upstream dialects too, where they lose no annotation."""
    graph, known = cases.build(name, "large"), json.loads((HERE / "plans.json").read_text())[name]
    ours = {"strew": score.seconds(product.report(emit(graph), "--no-schedule")[0])}
    if all(value.op != "redistribute" for value in graph.values):
        ours["from upstream"] = score.seconds(
            product.report(emit(graph, upstream=True), "--no-schedule", *annotation_flags(graph))[0]
        )
    prices = {who: score.seconds(plan) for who, plan in known.items() if not isinstance(plan, str)}
    figure = ", ".join(f"{who} {1e6 * price:.0f} us" for who, price in {**ours, **prices}.items())
    return require(max(ours.values()) <= 1.02 * min(prices.values()), figure)


def solve(graph: Graph, hardware: Hardware = score.HARDWARE) -> tuple[list[str], float, float]:
    """Solves with open weights in 1.1 times the annotated plan's memory: the flags, the price ratio, the seconds."""
    annotated, _ = product.report(emit(graph), hardware=hardware)
    limit = math.ceil(1.1 * annotated["peak_bytes"])
    flags = ["--auto", f"--memory-limit={limit}"]
    solved, seconds = product.report(emit(graph, open_weights=True), *flags, hardware=hardware)
    require(solved["peak_bytes"] <= limit, f"needs {solved['peak_bytes']} bytes of {limit}")
    return flags, score.seconds(solved) / score.seconds(annotated), seconds


def auto(name: str) -> str:
    """The solver does as well as the annotations did, and its plans give the right results."""
    small = cases.build(name, "small")
    run_and_compare(small, emit(small, open_weights=True), *solve(small, score.SMALL_HARDWARE)[0])
    _, share, seconds = solve(cases.build(name, "large"))
    return require(
        share <= 1.02, f"{share:.2f} of the annotated plan's price, found in {seconds:.1f} s"
    )


def peer(script: str, *arguments: str) -> Any:
    """Runs a peer in $XLA_PYTHON or $DTENSOR_PYTHON, by default this interpreter."""
    python = os.environ.get(f"{script.upper()}_PYTHON", sys.executable)
    command = [python, "-m", f"bench.peer_{script}", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, cwd=HERE.parent)
    require(done.returncode == 0, f"the {script} peer failed: {done.stderr[-300:]}")
    return json.loads(done.stdout.splitlines()[-1])


def peer_plans(who: str) -> str:
    """The peer still makes the plans that plans.json holds for it."""
    known, made = json.loads((HERE / "plans.json").read_text()), peer(who, "plans")
    ratios = []
    for name, plan in made.items():
        stored = known[name][who]
        if isinstance(plan, str):
            require(isinstance(stored, str), f"{name}: {plan}")
            continue
        require(plan == stored, f"{name}: the plan is now {json.dumps(plan)}")
        best = min(score.seconds(p) for p in known[name].values() if not isinstance(p, str))
        ratios.append(score.seconds(plan) / best)
    return (
        f"plans {len(ratios)} of {len(made)}, {sum(ratio <= 1.02 for ratio in ratios)} within 2% of the"
        f" best; {statistics.geometric_mean(ratios):.2f} of its price on average, {max(ratios):.1f} at worst"
    )


def compile_time(layers: str) -> str:
    """strew's propagation and partitioning against Shardy's propagation alone, both without reading and printing."""
    mlir = emit(cases.deep_llama(int(layers)))
    ours = statistics.median(product.report(mlir)[1] - product.round_trip(mlir) for _ in range(3))
    theirs = peer("xla", "compile", layers)["propagate"]
    return require(ours <= 0.35 * theirs, f"strew {ours:.2f} s, Shardy {theirs:.2f} s")


def library_time(layers: str) -> str:
    """strew's whole compilation to a CPU library against XLA's."""
    ours = product.build_library(emit(cases.deep_llama(int(layers))))
    theirs = peer("xla", "compile", layers)["whole"]
    return require(ours <= theirs, f"strew {ours:.1f} s, XLA {theirs:.1f} s")


def mesh_time(name: str) -> str:
    """The whole process that plans and partitions one Llama block on a large mesh."""
    mlir = emit(cases.LARGE_MESHES[name]())
    seconds = statistics.median(product.report(mlir)[1] for _ in range(3))
    return require(seconds <= MESH_SECONDS, f"strew {seconds:.2f} s")


def solve_time(layers: str) -> str:
    """The solver's whole process against XLA's compilation of the same model with its annotations given."""
    (_, share, ours), theirs = (
        solve(cases.deep_llama(int(layers))),
        peer("xla", "compile", layers)["whole"],
    )
    figure = f"strew {ours:.1f} s for {share:.2f} of the annotated plan's price, XLA {theirs:.1f} s"
    return require(share <= 1.02 and ours <= 0.35 * theirs, figure)


def scaling(what: str) -> str:
    """Ten times the layers take about ten times as long."""

    def seconds(layers: int) -> float:
        graph = cases.deep_llama(layers)
        return product.build_library(emit(graph)) if what == "library" else solve(graph)[2]

    pairs = [(seconds(32), seconds(320)) for _ in range(3)]
    few, many = map(statistics.median, zip(*pairs, strict=True))
    return require(many <= 12 * few, f"{few:.1f} s for 32 layers, {many:.1f} s for 320")


def run_time(size: str) -> str:
    graph = cases.timed_llama(size)
    ours = statistics.median(
        run_and_compare(graph, emit(graph), "--repeat=30", hardware=None)["seconds"]
    )
    peers = {name: peer(name, "time", size) for name in ("xla", "dtensor")}
    figure = ", ".join(
        f"{who} {1e3 * seconds:.2f} ms" for who, seconds in {"strew": ours, **peers}.items()
    )
    return require(ours <= RUN_SHARE[size] * min(peers.values()), figure)


def bf16_time(size: str) -> str:
    """bf16 beside f32. It has no target, since only some processors multiply bf16 directly."""
    mlir = emit(cases.timed_llama(size))
    figures = []
    for element, text in {"bf16": in_bf16(mlir), "f32": mlir}.items():
        _, stats = product.run(text, [], 0, "--check", "--repeat=30", hardware=None)
        figures.append(f"{element} {1e3 * statistics.median(stats['seconds']):.2f} ms")
    return ", ".join(figures)


def tally(check: Callable[[str], str], names: Iterable[str]) -> int:
    passed = failed = 0
    for name in names:
        try:
            print(f"ok    {name}: {check(name)}", flush=True)
            passed += 1
        except Failure as failure:
            print(f"FAIL  {name}: {failure}", flush=True)
            failed += 1
    print(f"{passed} passed, {failed} failed")
    return 1 if failed or not passed else 0


CHECKS: dict[str, tuple[Callable[[str], str], Iterable[str]]] = {
    "results": (results, cases.CASES),
    "upstream": (upstream, cases.CASES),
    "plans": (plans, cases.CASES),
    "auto": (auto, AUTO_CASES),
    "meshes": (mesh_time, cases.LARGE_MESHES),
    "compile": (compile_time, ["32", "126"]),
    "solve": (solve_time, ["32"]),
    "library": (library_time, ["32"]),
    "scaling": (scaling, ["library", "solve"]),
    "time": (run_time, RUN_SHARE),
    "bf16": (bf16_time, RUN_SHARE),
    "memory": (memory.check, memory.CASES),
    "peers": (peer_plans, ["xla", "dtensor"]),
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument(
        "check",
        nargs="?",
        choices=[*CHECKS, "clients"],
        help="by default, all but peers and clients; README.md also has gpt2 and chart",
    )
    parser.add_argument("names", nargs="*", help="its cases; for clients, their folder comes first")
    arguments = parser.parse_args()
    names: list[str] = arguments.names
    if arguments.check is None:
        status = 0
        for title, (check, everything) in CHECKS.items():
            if title != "peers":
                print(f"\n== {title}", flush=True)
                status |= tally(check, everything)
        return status
    if arguments.check == "clients":
        if not names or not Path(names[0], "cases.json").is_file():
            parser.error("clients needs a folder that holds cases.json")
        folder = Path(names.pop(0))
        check, everything = partial(client, folder), json.loads((folder / "cases.json").read_text())
    else:
        check, everything = CHECKS[arguments.check]
    for name in names:
        # Any number of layers can be compiled.
        if name not in everything and not (
            name.isdigit() and arguments.check in ("compile", "solve", "library")
        ):
            parser.error(f"{arguments.check} has no case {name}; it has {', '.join(everything)}")
    return tally(check, names or everything)


if __name__ == "__main__":
    sys.exit(main())
