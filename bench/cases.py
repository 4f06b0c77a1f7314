"""The workloads. A placement is the dimension that a mesh axis shards, or R to replicate."""

import dataclasses
from collections.abc import Callable

from bench.graph import Graph
from bench.models import SIZES, Sizes, attend, llama, merge_heads, split_heads

R = None
Body = Callable[[Graph, Sizes], None]
CASES: dict[str, tuple[dict[str, int], Body]] = {}


def case(**mesh: int) -> Callable[[Body], Body]:
    def register(body: Body) -> Body:
        CASES[body.__name__] = (mesh, body)
        return body

    return register


def build(name: str, size: str) -> Graph:
    mesh, body = CASES[name]
    graph = Graph(mesh)
    body(graph, SIZES[size])
    return graph


def deep_llama(layers: int, size: str = "large") -> Graph:
    """For compile and solve times: FSDP, tensor and sequence parallelism on 64 ranks."""
    graph = Graph({"dp": 8, "tp": 8})
    llama(graph, SIZES[size], layers, stream=(0, 1), gathered=(0, R), column=(0, 1), row=(1, 0))
    return graph


def timed_llama(size: str, layers: int = 2) -> Graph:
    """For run times: tensor-parallel blocks on two ranks."""
    graph = Graph({"tp": 2})
    llama(graph, SIZES[size], layers, stream=(R,), gathered=(R,), column=(1,), row=(0,))
    return graph


def five_axis_llama() -> Graph:
    """Replicas, FSDP, context parallelism and two tensor-parallel axes."""
    graph = Graph({"replica": 2, "fsdp": 4, "cp": 4, "tp1": 2, "tp2": 4})
    llama(
        graph,
        SIZES["large"],
        1,
        stream=(0, 0, 1, 1, 1),
        gathered=(0, 0, 1, R, R),
        column=(R, 0, 0, 1, 1),
        row=(R, 1, 1, 0, 0),
    )
    return graph


def wide_llama() -> Graph:
    """FSDP, context and tensor parallelism on 4,096 ranks."""
    graph = Graph({"dp": 64, "cp": 8, "tp": 8})
    sizes = dataclasses.replace(SIZES["large"], batch=64)
    llama(graph, sizes, 1, stream=(0, 1, 1), gathered=(0, 1, R), column=(0, 0, 1), row=(1, 1, 0))
    return graph


LARGE_MESHES = {"five_axes": five_axis_llama, "4096_ranks": wide_llama}


# Matrix products.


@case(tp=4)
def matmul_row_sharded(g: Graph, n: Sizes) -> None:
    g.output(g.input((8, n.width), R) @ g.weight((n.width, n.width), 0), R)


@case(tp=4)
def matmul_vectors(g: Graph, n: Sizes) -> None:
    x, w = g.input((n.width,), 0), g.weight((n.width, n.width), 0)
    g.output((x @ w) @ (w @ x), R)


@case(dp=2, tp=4)
def matmul_broadcast_batches(g: Graph, n: Sizes) -> None:
    a = g.input((n.batch, 1, n.seq, n.heads), 0, R)
    g.output(a @ g.weight((n.heads, n.heads, n.seq), R, 0), 0, 1)


@case(x=2, y=4)
def matmul_two_axis_blocks(g: Graph, n: Sizes) -> None:
    g.output(g.input((n.seq, n.width), 0, 1) @ g.weight((n.width, n.hidden), 0, 1), 0, 1)


@case(dp=2, cp=4)
def linear_flattened_forward(g: Graph, n: Sizes) -> None:
    x = g.input((n.batch, n.seq, n.width), 0, 1)
    y = x.view(-1, n.width) @ g.weight((n.hidden, n.width), R, R).permute(1, 0)
    g.output(y.view(n.batch, n.seq, -1), 0, 1)


@case(dp=2, cp=4)
def linear_flattened_backward(g: Graph, n: Sizes) -> None:
    x = g.input((n.batch, n.seq, n.width), 0, 1).view(-1, n.width)
    dy = g.input((n.batch, n.seq, n.hidden), 0, 1).view(-1, n.hidden)
    g.output((dy @ g.weight((n.hidden, n.width), R, R)).view(n.batch, n.seq, -1), 0, 1)
    g.output(dy.permute(1, 0) @ x, R, R)


# Concatenation and views.


@case(tp=4)
def cat_other_dim(g: Graph, n: Sizes) -> None:
    g.output(g.input((n.seq, n.width), 0).cat(-1, g.input((n.seq, n.hidden), 0)), 0)


@case(tp=4)
def cat_mixed_placements(g: Graph, n: Sizes) -> None:
    g.output(
        g.input((n.seq, n.width), 0).cat(
            1, g.input((n.seq, n.hidden), 1), g.input((n.seq, n.width), R)
        ),
        0,
    )


@case(tp=4)
def cat_sharded_dim(g: Graph, n: Sizes) -> None:
    g.output(g.input((n.seq, n.hidden), 0).cat(0, g.input((n.seq, n.hidden), 0)), 0)


@case(tp=4)
def cat_weights_then_split(g: Graph, n: Sizes) -> None:
    fused = g.weight((n.width, n.hidden), 1).cat(1, g.weight((n.width, n.hidden), 1))
    both = g.input((n.seq, n.width), R) @ fused
    g.output(both.slice(1, 0, n.hidden).apply("tanh") * both.slice(1, n.hidden, 2 * n.hidden), 1)


@case(dp=2, tp=4)
def view_batch_times_heads(g: Graph, n: Sizes) -> None:
    shape = (n.batch, n.heads, n.seq, n.width // n.heads)
    q, k, v = (g.input(shape, 0, 1).view(-1, *shape[2:]) for _ in range(3))
    g.output(((q @ k.permute(0, 2, 1)).apply("softmax") @ v).view(*shape), 0, 1)


@case(tp=8)
def view_axis_over_two_dims(g: Graph, n: Sizes) -> None:
    x = g.input((n.seq, n.width), 1).view(n.seq, 2, 4, -1)
    g.output(x.apply("softmax").view(n.seq, n.width), 1)


# Redistribution.


@case(x=2, y=2)
def swap_axes(g: Graph, n: Sizes) -> None:
    g.output(g.input((n.seq, n.hidden), 0, 1) * 2, 1, 0)


@case(x=4, y=2)
def move_both_axes(g: Graph, n: Sizes) -> None:
    g.output(g.input((n.batch, n.seq, n.width), 2, 0) * 2, 1, 1)


# Partial results.


@case(tp=4)
def sum_of_partials(g: Graph, n: Sizes) -> None:
    a, b = (
        g.input((n.seq, size), 1) @ g.weight((size, n.width), 0) for size in (n.width, n.hidden)
    )
    g.output((a * 0.5 + b + g.weight((n.width,), R) + 1).apply("tanh"), R)


@case(tp=4)
def partial_then_shrink(g: Graph, n: Sizes) -> None:
    y = g.input((n.seq, n.hidden), 1) @ g.weight((n.hidden, n.width), 0)
    g.output(y.reduce("sum", 0), R)


@case(tp=4)
def product_of_partials(g: Graph, n: Sizes) -> None:
    a, b = (g.input((n.seq, n.hidden), 1) @ g.weight((n.hidden, n.width), 0) for _ in range(2))
    g.output((a * b).reduce("max", 1), R)


# Uneven and empty shards.


@case(tp=4)
def uneven_mean_and_max(g: Graph, n: Sizes) -> None:
    x = g.input((5, n.seq, n.width), 0)
    g.output(x.reduce("mean", 0) + x.reduce("max", 0), R)


@case(x=2, y=2)
def uneven_nested_gather(g: Graph, n: Sizes) -> None:
    g.output(g.input((n.seq + 1, n.width), 0, 0) * 2, R, R)


@case(tp=4)
def uneven_vocabulary_loss(g: Graph, n: Sizes) -> None:
    logits = g.input((n.seq, n.width), R) @ g.weight((n.width, n.vocab + 1), 1)
    top = logits.reduce("max", 1)
    g.output((logits - top).apply("exp").reduce("sum", 1).apply("log") + top, R)


# Models.


@case(dp=2, tp=4)
def megatron_mlp(g: Graph, n: Sizes) -> None:
    h = g.input((n.batch, n.seq, n.width), 0, R) @ g.weight((n.width, n.hidden), R, 1) + g.weight(
        (n.hidden,), R, 0
    )
    g.output(
        h.apply("tanh") @ g.weight((n.hidden, n.width), R, 0) + g.weight((n.width,), R, R), 0, R
    )


@case(tp=4)
def llama_tensor_parallel(g: Graph, n: Sizes) -> None:
    llama(g, n, 1, stream=(R,), gathered=(R,), column=(1,), row=(0,))


@case(dp=2, tp=4)
def llama_fsdp_tensor_sequence(g: Graph, n: Sizes) -> None:
    llama(g, n, 2, stream=(0, 1), gathered=(0, R), column=(0, 1), row=(1, 0))


@case(dp=2, cp=2, tp=2)
def llama_three_axes(g: Graph, n: Sizes) -> None:
    llama(g, n, 1, stream=(0, 1, R), gathered=(0, 1, R), column=(0, 0, 1), row=(1, 1, 0))


@case(cp=4)
def attention_sequence_to_heads(g: Graph, n: Sizes) -> None:
    q, k, v = (split_heads(g.input((n.batch, n.seq, n.width), 1), n.heads).to(1) for _ in range(3))
    g.output(merge_heads(attend(q, k, v)), 1)


@case(tp=4)
def gpt2_fused_qkv(g: Graph, n: Sizes) -> None:
    fused = g.input((n.batch, n.seq, n.width), R) @ g.weight((n.width, 3 * n.width), 1)
    q, k, v = (
        split_heads(fused.slice(2, i * n.width, (i + 1) * n.width), n.heads) for i in range(3)
    )
    g.output(merge_heads(attend(q, k, v)) @ g.weight((n.width, n.width), 0), R)


@case(dp=2, tp=4)
def vocabulary_embedding(g: Graph, n: Sizes) -> None:
    ids = g.ids((n.batch, n.seq), n.vocab, 0, R)
    g.output(g.weight((n.vocab, n.width), R, 0).lookup(ids), 0, 1)


@case(dp=8)
def fsdp_training_step(g: Graph, n: Sizes) -> None:
    x, target = (g.input((n.batch * n.seq, n.width), 0) for _ in range(2))
    w1, w2 = g.weight((n.width, n.hidden), 0), g.weight((n.hidden, n.width), 0)
    h = (x @ w1).apply("tanh")
    dy = h @ w2 - target
    dh = (dy @ w2.permute(1, 0)) * (h * h * -1 + 1)
    g.output(w1 - x.permute(1, 0) @ dh * 0.01, 0)
    g.output(w2 - h.permute(1, 0) @ dy * 0.01, 0)


@case(ep=4)
def expert_parallel(g: Graph, n: Sizes) -> None:
    tokens = (
        g.input((n.batch, n.kv_heads, n.seq // 4, n.width), 0)
        .permute(1, 0, 2, 3)
        .view(n.kv_heads, -1, n.width)
    )
    h = (tokens @ g.weight((n.kv_heads, n.width, n.hidden), 0)).apply("tanh")
    y = h @ g.weight((n.kv_heads, n.hidden, n.width), 0)
    g.output(y.view(n.kv_heads, n.batch, -1, n.width).permute(1, 0, 2, 3), 0)
