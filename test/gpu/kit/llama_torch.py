"""Times the kit's Llama block in PyTorch on one device: llama_torch.py SIZES.json [DEVICE]."""

import json
import statistics
import sys
import time
from pathlib import Path

import torch
import torch.nn.functional as functional

REPEATS = 20


def rotate(x, cos, sin):
    low, high = x.chunk(2, -1)
    return x * cos + torch.cat((-high, low), -1) * sin


def block(x, cos, sin, gain, wq, wk, wv, wo, second_gain, gate, up, down):
    h = functional.rms_norm(x, gain.shape, gain, 1e-5)
    q, k, v = ((h @ w).unflatten(-1, (-1, cos.shape[-1])).transpose(1, 2) for w in (wq, wk, wv))
    mixed = functional.scaled_dot_product_attention(
        rotate(q, cos, sin), rotate(k, cos, sin), v, is_causal=True, enable_gqa=True
    )
    x = x + mixed.transpose(1, 2).flatten(2) @ wo
    h = functional.rms_norm(x, gain.shape, second_gain, 1e-5)
    return x + (functional.silu(h @ gate) * (h @ up)) @ down


def median_milliseconds(function, arguments):
    times = []
    for _ in range(3 + REPEATS):
        start = time.perf_counter()
        function(*arguments)
        if arguments[0].is_cuda:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[-REPEATS:])


def main(sizes, device="cuda"):
    n = json.loads(Path(sizes).read_text())
    width, hidden, head = n["width"], n["hidden"], n["width"] // n["heads"]
    narrow = (width, n["kv_heads"] * head)
    shapes = [(n["batch"], n["seq"], width), (n["seq"], head), (n["seq"], head)]
    shapes += [(width,), (width, width), narrow, narrow, (width, width)]
    shapes += [(width,), (width, hidden), (width, hidden), (hidden, width)]
    arguments = [torch.randn(shape, dtype=torch.bfloat16, device=device) for shape in shapes]
    with torch.inference_mode():
        for name, function in ("eager", block), ("compiled", torch.compile(block)):
            milliseconds = median_milliseconds(function, arguments)
            print(
                f"PyTorch {torch.__version__}, {name}, on 1 device: {milliseconds:.3f} ms",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
