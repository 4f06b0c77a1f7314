"""Times training steps written in JAX on two CPU ranks, beside XLA on two devices."""

import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import strew
from jax.sharding import Mesh, NamedSharding, PartitionSpec

RANKS, WARM_UPS, REPEATS, LEARNING_RATE = 2, 2, 9, 0.05
WIDTH, HEADS, LAYERS, VOCABULARY = 256, 4, 4, 4096
CHANNELS, CLASSES = (3, 32, 64, 128), 10

type Loss = Callable[[Sequence[Any], Any, Any], Any]


def cross_entropy(logits: Any, labels: Any) -> Any:
    chosen = jnp.take_along_axis(logits, labels[..., None], axis=-1)[..., 0]
    return jnp.mean(jax.nn.logsumexp(logits, axis=-1) - chosen)


def convolutional_loss(weights: Sequence[Any], images: Any, labels: Any) -> Any:
    *filters, head = weights
    window, order = (1, 2, 2, 1), ("NHWC", "HWIO", "NHWC")
    for each in filters:
        images = jax.lax.conv_general_dilated(images, each, (1, 1), "SAME", None, None, order)
        sums = jax.lax.reduce_window(jax.nn.gelu(images), 0.0, jax.lax.add, window, window, "VALID")
        images = 0.25 * sums
    return cross_entropy(images.mean(axis=(1, 2)) @ head, labels)


def transformer_loss(weights: Sequence[Any], tokens: Any, labels: Any) -> Any:
    table, *rest = weights
    x = table[tokens]
    for wq, wk, wv, wo, up, down in zip(*[iter(rest)] * 6, strict=True):
        normed = jax.nn.standardize(x)
        q, k, v = ((normed @ w).reshape(*tokens.shape, HEADS, -1) for w in (wq, wk, wv))
        x = x + jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ wo
        x = x + jax.nn.gelu(jax.nn.standardize(x) @ up) @ down
    return cross_entropy(x @ table.T, labels)


def compare(loss: Loss, shapes: Sequence[tuple[int, ...]], inputs: Any, labels: Any) -> bool:
    """Prints both times, and tells whether the last losses agree."""

    def step(weights: Sequence[Any], inputs: Any, labels: Any) -> Any:
        value, gradients = jax.value_and_grad(loss)(weights, inputs, labels)
        return jax.tree.map(lambda w, g: w - LEARNING_RATE * g, weights, gradients), value

    random = np.random.default_rng(0)
    start = [random.normal(0, np.prod(x[:-1]) ** -0.5, x).astype(np.float32) for x in shapes]
    mesh = Mesh(jax.devices(), ("dp",))
    whole, rows = NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("dp"))
    peer = jax.jit(step, in_shardings=(whole, rows, rows), out_shardings=whole, donate_argnums=0)
    program = strew.compile(peer.lower(start, inputs, labels))
    program.place({f"weights.{number}": each.copy() for number, each in enumerate(start)})
    weights, marks = jax.device_put(start, whole), [time.perf_counter()]
    for _ in range(WARM_UPS + REPEATS):
        ours = float(program(inputs, labels)[1])
        marks.append(time.perf_counter())
        weights, theirs = jax.block_until_ready(peer(weights, inputs, labels))
        marks.append(time.perf_counter())
    spans = 1e3 * np.diff(marks)[2 * WARM_UPS :]
    own, other = statistics.median(spans[::2]), statistics.median(spans[1::2])
    flops = program.report["matmul_flops"] / 1e9
    print(f"{loss.__name__}: strew {own:.0f} ms, XLA {other:.0f} ms, {flops:.2f} GFLOP a rank")
    return bool(np.isclose(ours, theirs, rtol=1e-3))


def main() -> int:
    jax.config.update("jax_num_cpu_devices", RANKS)
    random = np.random.default_rng(1)
    images = random.normal(size=(32, 32, 32, CHANNELS[0])).astype(np.float32)
    classes = random.integers(CLASSES, size=len(images), dtype=np.int32)
    filters = [(3, 3, *CHANNELS[i : i + 2]) for i in range(len(CHANNELS) - 1)]
    tokens = random.integers(VOCABULARY, size=(4, 257), dtype=np.int32)
    layer = [*[(WIDTH, WIDTH)] * 4, (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)]
    matrices = [(VOCABULARY, WIDTH), *layer * LAYERS]
    agreements = [
        compare(convolutional_loss, [*filters, (CHANNELS[-1], CLASSES)], images, classes),
        compare(transformer_loss, matrices, tokens[:, :-1].copy(), tokens[:, 1:].copy()),
    ]
    print(f"{sum(agreements)} passed, {agreements.count(False)} failed")
    return 0 if all(agreements) else 1


if __name__ == "__main__":
    sys.exit(main())
