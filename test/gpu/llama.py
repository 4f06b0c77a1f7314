"""The benchmarks' Llama block, in bf16."""

import dataclasses

from bench.emit import emit, in_bf16
from bench.graph import Graph
from bench.models import SIZES, Sizes, llama

# Llama 3 8B's widths, and one sequence.
LARGE = dataclasses.replace(SIZES["large"], batch=1)


def bf16_block(sizes: Sizes, ranks: int) -> str:
    """Tensor-parallel."""
    graph = Graph({"tp": ranks})
    llama(graph, sizes, 1, stream=(None,), gathered=(None,), column=(1,), row=(0,))
    return in_bf16(emit(graph))
