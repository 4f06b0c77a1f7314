"""A Llama block in PyTorch: a prefill, a decoded token and a training step.

    llama_torch.py trace FOLDER              writes each as MLIR, which needs strew
    llama_torch.py compare FOLDER SCRATCH    runs each compiled one, and PyTorch's, on a GPU

FOLDER may hold sizes.json. KIT_DEVICE names another device for PyTorch.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

REPEATS = 20
# Llama 3 8B's.
SIZES = {"batch": 1, "seq": 2048, "width": 4096, "hidden": 14336, "heads": 32, "kv_heads": 8}
DECODED_SEQUENCES = 8
# Of the norm of a result. Two orders of bf16 roundings differ by about a third of this.
TOLERANCE = 0.03


def rotate(x, cos, sin):
    low, high = x.chunk(2, -1)
    return x * cos + torch.cat((-high, low), -1) * sin


def norm(x, gain):
    wide = x.float()
    return gain * (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-5)).to(x.dtype)


def block(attend, x, cos, sin, gain, wq, wk, wv, wo, second_gain, gate, up, down):
    h = norm(x, gain)
    q, k, v = (
        functional.linear(h, w).unflatten(-1, (-1, cos.shape[-1])).transpose(1, 2)
        for w in (wq, wk, wv)
    )
    mixed = attend(rotate(q, cos, sin), rotate(k, cos, sin), v)
    x = x + functional.linear(mixed.transpose(1, 2).flatten(2), wo)
    h = norm(x, second_gain)
    return x + functional.linear(
        functional.silu(functional.linear(h, gate)) * functional.linear(h, up), down
    )


def prefill(*tensors):
    def attend(q, k, v):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)

    return [block(attend, *tensors)]


def decode(keys, values, position, *tensors):
    """The caches are updated in place."""

    def attend(q, k, v):
        keys.index_copy_(2, position, k)
        values.index_copy_(2, position, v)
        sees = torch.arange(keys.shape[2], device=keys.device) <= position[:, None]
        return functional.scaled_dot_product_attention(q, keys, values, sees, enable_gqa=True)

    return [block(attend, *tensors)]


def training(x, cos, sin, *weights, forward=prefill):
    """Gives the gradients of the input and the weights."""
    with torch.enable_grad():
        x, *weights = leaves = [each.detach().requires_grad_() for each in (x, *weights)]
        (y,) = forward(x, cos, sin, *weights)
        return list(torch.autograd.grad(y, leaves, y.detach()))


def inputs_of(function, n, device):
    def draw(*shape, scale=1.0):
        return scale * torch.randn(shape, dtype=torch.bfloat16, device=device)

    def weight(rows, columns):
        return draw(rows, columns, scale=columns**-0.5)

    width, hidden, head = n["width"], n["hidden"], n["width"] // n["heads"]
    batch, seq = (DECODED_SEQUENCES, 1) if function is decode else (n["batch"], n["seq"])
    angles, narrow = draw(seq, head), n["kv_heads"] * head
    tensors = [draw(batch, seq, width), angles.cos(), angles.sin(), draw(width)]
    tensors += [weight(rows, width) for rows in (width, narrow, narrow, width)]
    tensors += [draw(width), weight(hidden, width), weight(hidden, width), weight(width, hidden)]
    if function is not decode:
        return tensors
    caches = [draw(batch, n["kv_heads"], n["seq"], head) for _ in range(2)]
    return [*caches, torch.tensor([n["seq"] - 3], device=device), *tensors]


def trace(function, sizes, folder):
    with torch._subclasses.FakeTensorMode():
        inputs = inputs_of(function, sizes, "cpu")
        exported = torch.export.export(make_fx(function)(*inputs), tuple(inputs))
    exported.example_inputs = None
    with tempfile.NamedTemporaryFile(suffix=".pt2") as saved:
        torch.export.save(exported, saved.name)
        output = folder / f"{function.__name__}.mlir"
        subprocess.run(
            [sys.executable, "-m", "strew.convert", saved.name, "-o", output], check=True
        )


def median_seconds(function, arguments):
    times = []
    for _ in range(3 + REPEATS):
        start = time.perf_counter()
        function(*arguments)
        if arguments[0].is_cuda:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[-REPEATS:])


def run_strew(library, inputs, scratch):
    """Gives the seconds of each way to launch it."""
    for number, tensor in enumerate(inputs):
        tensor.cpu().view(torch.uint8).numpy().tofile(scratch / f"in{number}.bin")
    command = [library.parents[1] / "strew-kit", "measure", library, scratch]
    environment = os.environ | {"LD_LIBRARY_PATH": os.environ["KIT_LIBRARIES"]}
    lines = subprocess.check_output(command, env=environment, text=True).splitlines()
    return {way: float(seconds) for way, seconds in map(str.split, lines)}


def worst_error(wanted, way, scratch):
    errors = []
    for number, want in enumerate(wanted):
        got = torch.from_file(
            str(scratch / f"{way}{number}.bin"), size=want.numel(), dtype=want.dtype
        )
        errors.append(
            (got.to(want.device).float() - want.flatten().float()).norm() / want.float().norm()
        )
    return torch.stack(errors).max().item()


def compare(function, sizes, folder, scratch):
    name, device = function.__name__, os.environ.get("KIT_DEVICE", "cuda")
    inputs = inputs_of(function, sizes, device)
    try:
        times = run_strew(folder / f"{name}.so", inputs, scratch)
    except subprocess.CalledProcessError:
        print(f"FAIL  {name}: it did not run; the reason is above", flush=True)
        return False
    # Updated caches follow the results.
    wanted = function(*inputs) + (inputs[:2] if function is decode else [])
    errors = [worst_error(wanted, way, scratch) for way in times]
    agrees = all(error <= TOLERANCE for error in errors)
    print(
        f"{'ok  ' if agrees else 'FAIL'}  {name}: within {errors[0]:.2%} of PyTorch's result, and {errors[1]:.2%} from a graph",
        flush=True,
    )
    if device != "cpu":
        times["eager"] = median_seconds(function, inputs)
        if function is training:
            forward = torch.compile(prefill)
            times["compiled"] = median_seconds(
                lambda *each: training(*each, forward=forward), inputs
            )
        else:
            times["compiled"] = median_seconds(torch.compile(function), inputs)
        listed = ", ".join(f"{way} {1e3 * seconds:.3f} ms" for way, seconds in times.items())
        print(
            f"      {listed}: strew takes {times['direct'] / times['compiled']:.2f} of torch.compile {torch.__version__}",
            flush=True,
        )
    return agrees


def main(command, folder, scratch=None):
    folder, functions = Path(folder).resolve(), (prefill, decode, training)
    given = folder / "sizes.json"
    sizes = json.loads(given.read_text()) if given.exists() else SIZES
    torch.manual_seed(0)
    outcomes = []
    for function in functions:
        if command == "trace":
            trace(function, sizes, folder)
            continue
        with tempfile.TemporaryDirectory(dir=scratch) as own:
            outcomes.append(compare(function, sizes, folder, Path(own)))
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
