"""The benchmarks' Llama block, in bf16."""

import dataclasses
import re

from bench.emit import emit
from bench.graph import Graph
from bench.models import SIZES, Sizes, llama

# Llama 3 8B's widths, and one sequence.
LARGE = dataclasses.replace(SIZES["large"], batch=1)


def bf16_block(sizes: Sizes, ranks: int) -> str:
    """Tensor-parallel. Constants are written in hexadecimal, so they lose their low half."""
    graph = Graph({"tp": ranks})
    llama(graph, sizes, 1, stream=(None,), gathered=(None,), column=(1,), row=(0,))
    return re.sub(r"(0x[0-9A-F]{4})[0-9A-F]{4} : f32", r"\1 : f32", emit(graph)).replace(
        "f32", "bf16"
    )
