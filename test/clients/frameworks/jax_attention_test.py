"""Attention that JAX writes out becomes the op, and gives XLA's results and gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import strew

LENGTH = 256
CAUSAL = np.tri(LENGTH, dtype=bool)


def by_hand(change, weigh=lambda x: jax.nn.softmax(x, -1)):
    def attend(q, k, v):
        return jnp.einsum("bhts,bshd->bthd", weigh(change(jnp.einsum("bthd,bshd->bhts", q, k))), v)

    return attend


def causal(scores):
    return jnp.where(jnp.tril(jnp.ones((LENGTH, LENGTH), bool)), scores, -jnp.inf)


def with_custom_jvp(x):
    with jax.softmax_custom_jvp(True):
        return jax.nn.softmax(x, -1)


@jax.custom_vjp
def with_another_gradient(x):
    return jax.nn.softmax(x, -1)


with_another_gradient.defvjp(lambda x: (jax.nn.softmax(x, -1),) * 2, lambda p, g: (p * g,))

RAISED = {
    "plain": by_hand(lambda x: x),
    "causal": by_hand(lambda x: causal(x / 3)),
    "capped": by_hand(lambda x: causal(5 * jnp.tanh(x / 5))),
    "biased": by_hand(lambda x: x - 0.1 * jnp.arange(LENGTH)),
    "custom_jvp": by_hand(causal, with_custom_jvp),
    "rematerialized": jax.checkpoint(by_hand(causal)),
    "library": lambda q, k, v: jax.nn.dot_product_attention(
        q, k[:, :, :2], v[:, :, :2], is_causal=True, local_window_size=(9, 0)
    ),
}
LEFT = {
    "another_gradient": by_hand(lambda x: x, with_another_gradient),
    "squared_weights": by_hand(lambda x: x, lambda x: jax.nn.softmax(x, -1) ** 2),
}


def run(function, batch):
    def step(q, k, v, dy):
        y, pull = jax.vjp(function, q, k, v)
        return y, *pull(dy)

    given = np.random.default_rng(0).normal(size=(4, batch, LENGTH, 4, 8)).astype(np.float32)
    lowered = jax.jit(step).lower(*given)
    program = strew.compile(lowered, mesh={"x": 2}, placements={"q": "S(2)"})
    return program, program(*given), lowered.compile()(*given)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("name", RAISED | LEFT)
def test_results_and_gradients(name, batch):
    program, ours, theirs = run((RAISED | LEFT)[name], batch)
    for actual, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())
    assert ('"attention"' in program.report.trace) == (name in RAISED)


def test_a_row_that_sees_nothing_is_still_nan():
    _, ours, theirs = run(by_hand(lambda x: jnp.where(np.tril(CAUSAL, -1), x, -jnp.inf)), 1)
    assert np.isnan(theirs[0][:, 0]).all()
    np.testing.assert_allclose(ours[0], theirs[0], atol=1e-4)


def test_scores_that_are_wider_than_their_inputs():
    def loss(q, k, v):
        scores = jnp.einsum("bthd,bshd->bhts", q, k, preferred_element_type=jnp.float32) / 4
        y = jnp.einsum("bhts,bshd->bthd", jax.nn.softmax(scores).astype(q.dtype), v)
        return jnp.square(y.astype(jnp.float32)).sum()

    step = jax.jit(jax.grad(loss, (0, 1, 2)))
    given = list(jax.random.normal(jax.random.key(0), (3, 1, 4096, 1, 16), jnp.bfloat16))
    program = strew.compile(step.lower(*given))
    assert program.report["peak_bytes"] < 4096**2 * 2
    for got, wanted in zip(program(*given), step(*given), strict=True):
        wanted = np.float32(wanted)
        np.testing.assert_allclose(np.float32(got), wanted, atol=0.03 * abs(wanted).max())


def test_a_loss_is_computed_in_chunks_under_a_limit():
    def loss(x, w, labels):
        return -jnp.take_along_axis(jax.nn.log_softmax(x @ w), labels[:, None], -1).mean()

    step = jax.jit(jax.value_and_grad(loss, (0, 1)))
    x, w = (jax.random.normal(jax.random.key(0), shape) for shape in [(512, 8), (8, 4000)])
    given = x, w, jnp.arange(512) * 7
    program = strew.compile(step.lower(*given), memory_limit=512 * 4000 * 4)
    for got, wanted in zip(*map(jax.tree.leaves, (program(*given), step(*given))), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5 * abs(wanted).max())
