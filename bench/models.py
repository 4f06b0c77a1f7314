"""Problem sizes and the model pieces that the cases are made of."""

from dataclasses import dataclass

from bench.graph import Graph, Placements, Value


@dataclass(frozen=True)
class Sizes:
    batch: int
    seq: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    vocab: int


SIZES = {
    "small": Sizes(8, 16, 32, 48, 8, 4, 64),  # run, for results
    "large": Sizes(
        8, 2048, 4096, 14336, 32, 8, 128256
    ),  # only compiled, for plans: Llama 3 8B's widths
    "prefill": Sizes(2, 256, 1024, 2816, 16, 4, 32000),  # timed: matrix products dominate
    "long": Sizes(2, 1024, 256, 704, 8, 2, 32000),  # timed: attention's scores dominate
    "short": Sizes(2, 4, 512, 1408, 8, 2, 32000),  # timed: weight traffic and overheads dominate
}


def rms_norm(x: Value, gain: Value) -> Value:
    return x * ((x * x).reduce("mean", -1) + 1e-5).apply("rsqrt") * gain


def split_heads(x: Value, heads: int) -> Value:
    return x.view(*x.shape[:2], heads, -1).permute(0, 2, 1, 3)


def merge_heads(x: Value) -> Value:
    return x.permute(0, 2, 1, 3).view(x.shape[0], x.shape[2], -1)


def rotate(x: Value, cos: Value, sin: Value) -> Value:
    half = x.shape[-1] // 2
    return x * cos + (x.slice(-1, half, 2 * half) * -1).cat(-1, x.slice(-1, 0, half)) * sin


def attend(q: Value, k: Value, v: Value) -> Value:
    """Causal attention on [batch, heads, seq, size]; k and v may have fewer heads than q."""
    batch, heads, seq, size = q.shape
    groups = k.shape[1]
    if groups != heads:
        q = q.view(batch, groups, -1, seq, size)
        k, v = (x.view(batch, groups, 1, seq, size) for x in (k, v))
    rank = len(k.shape)
    scores = q @ k.permute(*range(rank - 2), rank - 1, rank - 2) * size**-0.5
    mixed: Value = scores.apply("causal").apply("softmax") @ v
    return mixed if groups == heads else mixed.view(batch, heads, seq, size)


def llama(
    g: Graph,
    n: Sizes,
    layers: int,
    *,
    stream: Placements,
    gathered: Placements,
    column: Placements,
    row: Placements,
) -> None:
    """Decoder blocks. `stream` places the residual, `gathered` each sub-layer's input; the others, weights."""
    whole = (None,) * len(g.mesh)
    size = n.width // n.heads
    x = g.input((n.batch, n.seq, n.width), *stream)
    cos, sin = (g.input((n.seq, size), *whole) for _ in range(2))
    for _ in range(layers):
        h = rms_norm(x, g.weight((n.width,), *whole)).to(*gathered)
        q, k, v = (
            split_heads(h @ g.weight((n.width, heads * size), *column), heads)
            for heads in (n.heads, n.kv_heads, n.kv_heads)
        )
        mixed = merge_heads(attend(rotate(q, cos, sin), rotate(k, cos, sin), v))
        x = x + (mixed @ g.weight((n.width, n.width), *row)).to(*stream)
        h = rms_norm(x, g.weight((n.width,), *whole)).to(*gathered)
        gate, up = (h @ g.weight((n.width, n.hidden), *column) for _ in range(2))
        x = x + ((gate * gate.apply("sigmoid") * up) @ g.weight((n.hidden, n.width), *row)).to(
            *stream
        )
    g.output(x, *stream)
