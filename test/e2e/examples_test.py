"""The programs in examples/ against NumPy, with their collectives and copies."""

import re
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

from test.conversion.harness import call, check, count, draw, host_program, run
from test.e2e.sharded import kinds, main, traffic

EXAMPLES = Path("examples")


def example(name):
    return (EXAMPLES / f"{name}.mlir").read_text()


def weight(*shape, seed, element="f32"):
    drawn = draw(*shape, element=element, seed=seed)
    return (drawn / np.sqrt(shape[0])).astype(drawn.dtype)


def wide(arrays):
    return [np.asarray(array).astype(np.float64) for array in arrays]


def softmax(scores, seen):
    masked = np.where(seen, scores, -np.inf)
    weights = np.exp(masked - masked.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


@pytest.mark.parametrize("name", ["adam_step", "decode", "llama_block", "matmul"])
def test_the_command_in_its_heading(name):
    done = call("strew-run", EXAMPLES / f"{name}.mlir", "--check")
    assert done.returncode == 0, done.stderr
    assert "matches the unsharded program" in done.stdout
    assert "warning" not in done.stderr and "NaN" not in done.stdout


def test_matmul():
    x, a = draw(8, 128), draw(128, 128)
    done = check(example("matmul"), [x, a], x @ a)
    assert traffic(done) == [("all_reduce", 4, 8 * 128 * 4)]
    assert done.statistics["matmul_flops"] == 2 * 8 * 128 * 128 // 4


def llama(x, attention_gain, wq, wk, wv, wo, mlp_gain, w_gate, w_up, w_down):
    def norm(x, gain):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * gain

    def rope(x):
        angles = np.arange(64)[:, None, None] * 10000 ** (-np.arange(16) / 16)
        return (x.view(np.complex128) * np.exp(1j * angles)).view(np.float64)

    q, k, v = ((norm(x, attention_gain) @ w).reshape(2, 64, 8, 32) for w in (wq, wk, wv))
    scores = np.einsum("bqhd,bkhd->bhqk", rope(q), rope(k)) / np.sqrt(32)
    mixed = np.einsum("bhqk,bkhd->bqhd", softmax(scores, np.tri(64, dtype=bool)), v)
    y = x + mixed.reshape(x.shape) @ wo
    gate, up = norm(y, mlp_gain) @ w_gate, norm(y, mlp_gain) @ w_up
    return y + (gate / (1 + np.exp(-gate)) * up) @ w_down


def test_llama_block():
    inputs = [draw(2, 64, 256), draw(256), *(weight(256, 256, seed=seed) for seed in range(4))]
    inputs += [draw(256, seed=1), weight(256, 704, seed=0), weight(256, 704, seed=1)]
    inputs += [weight(704, 256, seed=0)]
    done = check(example("llama_block"), inputs, llama(*wide(inputs)))
    stream = 64 * 256 * 4
    assert traffic(done) == [("all_gather", 4, stream), ("reduce_scatter", 4, stream)] * 2


def decode_inputs(position):
    caches = [draw(2, 8, 1024, 32, element="bf16", seed=seed) for seed in range(2)]
    weights = [weight(256, columns, element="bf16", seed=0) for columns in (768, 256)]
    return [draw(2, 256, element="bf16"), np.int64(position), *caches, *weights]


@pytest.mark.parametrize(
    ("position", "slot"), [(-3, 0), (5, 5), (511, 511), (512, 512), (1023, 1023), (5000, 1023)]
)
def test_decode(position, slot):
    inputs = decode_inputs(position)
    x, _, keys, values, w_qkv, w_out = wide(inputs)
    q, keys[:, :, slot], values[:, :, slot] = (x @ w_qkv).reshape(2, 3, 8, 32).transpose(1, 0, 2, 3)
    scores = np.einsum("bhd,bhsd->bhs", q, keys) / np.sqrt(32)
    mixed = np.einsum("bhs,bhsd->bhd", softmax(scores, np.arange(1024) <= slot), values)
    done = check(
        example("decode"), inputs, mixed.reshape(2, 256) @ w_out, keys, values, tolerance=2e-2
    )
    for before, after in zip(inputs[2:4], done.results[1:], strict=True):
        assert np.flatnonzero((before != after).any((0, 1, 3))).tolist() == [slot]
    # Nothing larger than a rank's scores moves; its part of a cache is eight times that.
    assert max(size for _, _, size in traffic(done)) <= 2 * 2 * 1024 * 4


def test_decode_with_heads_alone_has_one_collective():
    done = run(example("decode"), decode_inputs(7), 3, ["--mesh=cp=1,tp=4"])
    assert traffic(done) == [("all_reduce", 4, 2 * 256 * 2)]


def test_decode_copies_no_cache():
    done = run(example("decode"), decode_inputs(7), 3)
    cache = 2 * 2 * 512 * 32 * 2
    arguments = 2 * cache + (256 * 192 + 64 * 256 + 2 * 256) * 2
    assert done.statistics["allocated_bytes"] < arguments + cache / 2
    # Each copy writes one slot.
    text = host_program(example("decode"))
    targets = re.findall(r"strew_host.copy %\w+ to (%\w+)", text)
    assert len(targets) <= 2
    for target in targets:
        assert "512" not in re.search(rf"{target} = .* sizes \[(.*?)\]", text)[1]


def test_adam_step():
    x, target = (draw(512, 64, element="bf16", seed=seed) for seed in range(2))
    state = [weight(64, 512, seed=seed) * 4 for seed in range(6)]
    state[0], state[3] = state[0] / 4, state[3] / 8
    state[2], state[5] = 1 + abs(state[2]), 1 + abs(state[5])
    x64, target64, w1, w2 = wide([x, target, state[0].astype(bfloat16), state[3].astype(bfloat16)])
    h = np.tanh(x64 @ w1)
    dy = h @ w2.T - target64
    dz = (dy @ w2) * (1 - h * h)
    wanted = [dz @ w1.T]
    for (w, m, r), g in [(wide(state[:3]), x64.T @ dz), (wide(state[3:]), dy.T @ h)]:
        m, v = 0.9 * m + 0.1 * g, 0.999 * r * r + 0.001 * g * g
        change = 1e-3 * (m / (1 - 0.9**3)) / (np.sqrt(v / (1 - 0.999**3)) + 1e-8)
        wanted += [w - change, m, np.sqrt(v)]
    done = check(example("adam_step"), [x, target, np.int32(2), *state], *wanted, tolerance=2e-2)
    # A step is far smaller than the weights, so compare the steps too.
    for before, result in [(state[0], 1), (state[3], 4)]:
        got, want = done.results[result] - before, wanted[result] - before
        assert np.linalg.norm(got - want) < 0.03 * np.linalg.norm(want)

    gather, scatter = ("all_gather", 2, 64 * 128 * 2), ("reduce_scatter", 2, 64 * 128 * 4)
    all_reduce = ("all_reduce", 4, 256 * 64 * 2)
    assert traffic(done)[:3] == [gather, gather, all_reduce]
    assert sorted(traffic(done)[3:]) == [gather, gather, all_reduce, scatter, scatter]
    assert count(example("adam_step"), "copy") == [0]


def test_adam_step_without_its_barrier_gathers_once():
    text = re.sub(r".*strew\.barrier.*", "", example("adam_step"))
    text = text.replace("%later", "%w").replace("%dy", "%error")
    assert kinds(run(text, [], 0)).count("all_gather") == 2


if __name__ == "__main__":
    main(__file__)
