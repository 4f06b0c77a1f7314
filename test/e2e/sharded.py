"""Writes short sharded programs, and runs them under profiles that pull the plan opposite ways."""

import json
import sys
import tempfile
from collections.abc import Sequence

import pytest

from test.conversion.harness import Run, check

# Sending a byte costs far more than anything else, so shards and partials last as long as they can.
SLOW_LINKS = {"flops": 1e15, "memory_bandwidth": 1e15, "link_bandwidth": 1e3, "link_latency": 1e-4}
# Sending costs next to nothing, so all work is shared out.
SLOW_RANKS = {"flops": 1e3, "memory_bandwidth": 1e3, "link_bandwidth": 1e15, "link_latency": 0}


def program(mesh: str, arguments: Sequence[str], results: Sequence[str], body: str, **aliases: str):
    """An argument or result is like "x: 8x4xf32 @ shard(0)" or "n: index", and its type is !x.

    `aliases` names other tensor types, given like "8x4xf32".
    """
    types = {name: f"tensor<{shape}>" for name, shape in aliases.items()}

    def declare(text: str) -> tuple[str, str]:
        declaration, _, placements = text.partition(" @ ")
        name, shape = declaration.split(": ")
        types[name] = shape if shape == "index" else f"tensor<{shape}>"
        sharding = f" {{strew.sharding = #strew.sharding<@mesh, [{placements}]>}}"
        return name, f"!{name}{sharding if placements else ''}"

    ins, outs = dict(map(declare, arguments)), dict(map(declare, results))
    return "\n".join(
        [
            *(f"!{name} = {type_}" for name, type_ in types.items()),
            f"strew.mesh @mesh [{mesh}]",
            f"func.func @main({', '.join(f'%{name}: {type_}' for name, type_ in ins.items())})",
            f"    -> ({', '.join(outs.values())}) {{",
            body,
            f"return {', '.join('%' + name for name in outs)} : {', '.join('!' + name for name in outs)}",
            "}\n",
        ]
    )


def reduce(result: str, x: str, dims: list[int], combiner: str = "addf", init: str = "0.0") -> str:
    """%result, of type !result, from %x, of type !x."""
    return f"""
    %{result}_init = arith.constant dense<{init}> : !{result}
    %{result} = linalg.reduce {{ arith.{combiner} }} ins(%{x} : !{x})
        outs(%{result}_init : !{result}) dimensions = {dims}
    """


def partial(result: str, x: str, combiner: str = "addf", init: str = "0.0") -> str:
    """On a mesh of one axis, pins the rows of %x, which is shard(0), as the pieces of %result."""
    kind = "max" if combiner.startswith("max") else "sum"
    return (
        reduce(result, x, [0], combiner, init).replace(f"%{result} =", f"%{result}_free =")
        + f"%{result} = strew.redistribute %{result}_free to <@mesh, [partial({kind})]> : !{result}\n"
    )


def check_on(
    hardware: dict, text: str, inputs: Sequence[object], *wanted: object, **options
) -> Run:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as profile:
        json.dump(hardware, profile)
        profile.flush()
        flags = [f"--hardware={profile.name}", *options.pop("flags", [])]
        return check(text, inputs, *wanted, flags=flags, **options)


def check_plans(text: str, inputs: Sequence[object], *wanted: object, **options) -> Run:
    """Both extreme plans give these results. Returns the run that sends the least."""
    check_on(SLOW_RANKS, text, inputs, *wanted, **options)
    return check_on(SLOW_LINKS, text, inputs, *wanted, **options)


def kinds(run: Run) -> list[str]:
    return [collective["kind"] for collective in run.statistics["collectives"]]


def traffic(run: Run) -> list[tuple[str, int, int]]:
    """Each collective's kind, ranks and bytes."""
    return [(c["kind"], c["ranks"], c["bytes"]) for c in run.statistics["collectives"]]


def main(file: str) -> None:
    sys.exit(pytest.main([file, "-p", "no:cacheprovider", *sys.argv[1:]]))
