"""Lowered JAX functions, against JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import strew
from jax.sharding import Mesh, NamedSharding, PartitionSpec

jax.config.update("jax_num_cpu_devices", 4)

VOCABULARY, WIDTH, LAYERS = 512, 64, 3


def draw(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32) / 8


def assert_close(actual, expected):
    def compare(ours, theirs):
        theirs = np.asarray(theirs)
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max(), rtol=0)

    jax.tree.map(compare, actual, expected)


def placed(*axes):
    mesh = Mesh(np.reshape(jax.devices(), (2, 2)), ("dp", "tp"))
    return NamedSharding(mesh, PartitionSpec(*axes))


def loss(params, tokens):
    @jax.checkpoint
    def layer(x, weights):
        return x + jax.nn.gelu(x @ weights["up"]) @ weights["down"], None

    x, _ = jax.lax.scan(layer, params["table"][tokens[:, :-1]], params["layers"])
    scores = jax.nn.log_softmax(x @ params["table"].T)
    return -jnp.take_along_axis(scores, tokens[:, 1:, None], axis=-1).mean()


def step(params, tokens):
    value, gradients = jax.value_and_grad(loss)(params, tokens)
    return value, jax.tree.map(lambda p, g: p - 10 * g, params, gradients)


@pytest.mark.parametrize("how", ["shardings", "patterns", "auto"])
def test_training_steps(how):
    layers = {"up": draw(LAYERS, WIDTH, 4 * WIDTH), "down": draw(LAYERS, 4 * WIDTH, WIDTH)}
    params = {"table": draw(VOCABULARY, WIDTH), "layers": layers}
    tokens = np.random.default_rng(0).integers(VOCABULARY, size=(8, 33), dtype=np.int32)
    jitted, options = jax.jit(step), {"mesh": {"dp": 2, "tp": 2}}
    if how == "shardings":
        layers = {"up": placed(None, None, "tp"), "down": placed(None, "tp")}
        shardings = {"table": placed(("tp", "dp")), "layers": layers}
        jitted = jax.jit(
            step, in_shardings=(shardings, placed("dp")), out_shardings=(placed(), shardings)
        )
        options = {}
    elif how == "patterns":
        options["placements"] = {
            "tokens": "S(0), R",
            "params.table": "R, S(0)",
            "params.layers.up": "R, S(2)",
            "params.layers.down": "R, S(1)",
        }
    program = strew.compile(jitted.lower(params, tokens), auto=how == "auto", **options)
    assert all(collective["count"] for collective in program.report["collectives"])
    whole = strew.compile(jax.jit(step).lower(params, tokens)).report["matmul_flops"]
    assert program.report["matmul_flops"] < 0.6 * whole

    ours = theirs = params
    for _ in range(2):
        (our_loss, ours), (their_loss, theirs) = program(ours, tokens), step(theirs, tokens)
        assert_close((our_loss, ours), (their_loss, theirs))


FUNCTIONS = {
    "set": lambda x, i: x.at[i].set(x[0] * 2),
    "min": lambda x, i: x.at[i, i % 6].min(-1.0),
    "segments": lambda x, i: jax.ops.segment_sum(x[:20], i, 50),
    "windows": lambda x, i: jax.vmap(lambda r, j: jax.lax.dynamic_update_slice(r, r[:2], [j]))(
        x[:20], i
    ),
    "while": lambda x, _: jax.lax.while_loop(lambda y: (y * y).sum() < 1e3, lambda y: 2 * y, x),
    "cond": lambda x, i: jax.lax.cond(i[0] > 3, jnp.sin, jnp.cos, x),
    "unsigned": lambda x, i: x[:20] * i.astype(jnp.uint8)[:, None],
    "bfloat16": lambda x, i: jnp.zeros_like(x, jnp.bfloat16).at[i].add(1).astype(jnp.float32),
    "argmax": lambda x, _: x.argmax(axis=0),
    "cumsum": lambda x, _: x.cumsum(axis=0),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name):
    inputs = draw(48, 6), np.random.default_rng(0).integers(48, size=20, dtype=np.int32)
    jitted = jax.jit(FUNCTIONS[name], in_shardings=(placed("dp", "tp"), None), keep_unused=True)
    assert_close(strew.compile(jitted.lower(*inputs))(*inputs), jitted(*inputs))


def test_what_cannot_be_imported_is_named():
    with pytest.raises(strew.Error, match=r"cannot import 'stablehlo\.sort'"):
        strew.compile(jax.jit(jnp.sort).lower(draw(8)))
    with pytest.raises(ValueError, match="keep_unused"):
        strew.compile(jax.jit(lambda x, _: x).lower(draw(8), draw(8)))
