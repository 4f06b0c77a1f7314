"""Lowered JAX functions, against JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import strew
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

jax.config.update("jax_num_cpu_devices", 4)

VOCABULARY, WIDTH, LAYERS = 512, 64, 3
MESH = Mesh(np.reshape(jax.devices(), (2, 2)), ("dp", "tp"))


def draw(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32) / 8


def assert_close(actual, expected):
    def compare(ours, theirs):
        theirs = np.asarray(theirs)
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max(), rtol=0)

    jax.tree.map(compare, actual, expected)


def placed(*axes):
    return NamedSharding(MESH, PartitionSpec(*axes))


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
    "associative scan": lambda x, _: lax.associative_scan(jnp.add, x),
    "sort": lambda x, i: (
        jnp.sort(x, 0),
        jnp.argsort(jnp.round(8 * x)),
        i.astype(jnp.uint8).sort(),
    ),
    "top_k": lambda x, _: jax.value_and_grad(lambda y: lax.top_k(y, 2)[0].sum())(x),
    "dropout": lambda x, i: x * jax.random.bernoulli(jax.random.key(i[0]), 0.5, x.shape),
    "searchsorted": lambda x, _: jnp.searchsorted(x[:, 0].sort(), x[:, 1]),
    "unsigned indices": lambda x, i: x.at[i.astype(jnp.uint32)].add(1),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name):
    inputs = draw(48, 6), np.random.default_rng(0).integers(48, size=20, dtype=np.int32)
    jitted = jax.jit(FUNCTIONS[name], in_shardings=(placed("dp", "tp"), None))
    assert_close(strew.compile(jitted.lower(*inputs))(*inputs), jitted(*inputs))


BODIES = {
    "reductions": lambda x: (lax.psum(x, "tp"), lax.pmax(x, ("dp", "tp")), lax.pmean(x, "dp")),
    "unsigned extremes": lambda x: [
        reduce((x * 1e3).astype(jnp.int32).astype(dtype), "dp") >> shift
        for reduce in (lax.pmax, lax.pmin)
        for dtype, shift in [(jnp.uint8, 0), (jnp.uint32, 20)]
    ],
    "gathers": lambda x: lax.all_gather(x, ("tp", "dp"), tiled=True),
    "scatters": lambda x: lax.psum_scatter(x, ("tp", "dp"), tiled=True),
    "all_to_all": lambda x: (
        lax.all_to_all(x, "tp", 1, 0, tiled=True),
        lax.all_to_all(x, ("tp", "dp"), 0, 0, tiled=True),
    ),
    "permutations": lambda x: (
        lax.ppermute(x, "dp", [(0, 1)]),
        lax.ppermute(x, ("dp", "tp"), [(0, 1), (1, 3), (2, 2)]),
    ),
    "axis_index": lambda x: x * lax.axis_index(("tp", "dp")),
    "ring": lambda x: lax.fori_loop(
        0, 3, lambda _, y: x + 2 * jax.jit(lambda z: lax.ppermute(z, "tp", [(0, 1), (1, 0)]))(y), x
    ),
}


@pytest.mark.parametrize("name", BODIES)
def test_shard_map(name):
    both, x = PartitionSpec("dp", "tp"), draw(8, 12)
    mapped = jax.shard_map(BODIES[name], mesh=MESH, in_specs=both, out_specs=both, check_vma=False)
    assert_close(strew.compile(jax.jit(mapped).lower(x))(x), jax.jit(mapped)(x))


def test_the_gradient_of_a_shard_map_over_one_axis():
    def body(x, w):
        return lax.psum(jnp.tanh(x @ w) * (1 + lax.axis_index("dp")), "dp")

    specs = {"in_specs": (PartitionSpec("dp"), PartitionSpec()), "out_specs": PartitionSpec()}
    mapped = jax.shard_map(body, mesh=MESH, axis_names={"dp"}, **specs)
    gradient = jax.grad(lambda w, x: mapped(x, w).sum())
    jitted = jax.jit(gradient, in_shardings=(placed(None, "tp"), placed("dp")))
    w, x = draw(32, 64), draw(16, 32)
    program = strew.compile(jitted.lower(w, x))
    wanted = jax.grad(lambda w: (jnp.tanh(x @ w) * np.repeat([1, 2], 8)[:, None]).sum())(w)
    assert_close(program(w, x), wanted)
    assert {tuple(each["axes"]) for each in program.report["collectives"]} == {("dp",)}


def test_a_call_takes_what_the_function_takes():
    def function(state, unused, *, key):
        return {"sum": state["a"] - state["b"] + jax.random.uniform(key, (8,)), "nothing": None}

    state, key = {"a": draw(8).astype(np.float64), "b": 2.0}, jax.random.key(1)
    program = strew.compile(jax.jit(function).lower(state, draw(3), key=key))
    assert_close(program(state, draw(3), key=key), function(state, None, key=key))
    with pytest.raises(TypeError, match="lowered for"):
        program({"b": state["a"], "c": 2.0}, draw(3), key=key)


@pytest.mark.parametrize("sharding", [None, placed("dp")], ids=["alone", "sharded"])
def test_a_placed_state_that_is_donated_trains(sharding):
    def train(state, x):
        value, slopes = jax.value_and_grad(
            lambda w: jnp.tanh(x @ w["a"] @ w["b"]).sum() + (w["a"] ** 2).sum()
        )(state["w"])
        weights = jax.tree.map(lambda w, g: w - g / 8, state["w"], slopes)
        # JAX itself gives the state's memory to the first results that fit.
        return value, slopes, {"w": weights, "sum": state["sum"] + value}

    state, x = {"w": {"a": draw(8, 8), "b": draw(8, 8).T * 2}, "sum": np.float32(0)}, draw(4, 8)
    options = {"in_shardings": ({"w": sharding, "sum": None}, None)} if sharding else {}
    program = strew.compile(jax.jit(train, donate_argnums=0, **options).lower(state, x))
    weights = {f"state.w.{name}": w for name, w in state["w"].items()}
    program.place({"state.sum": state["sum"], **weights})
    for _ in range(3):
        *_, state = expected = train(state, x)
        assert_close(program(x), expected)


def test_a_placed_state_may_have_leaves_that_jax_left_out():
    def add(state, unused, x):
        return {"sum": state["sum"] + x, "last": 7 * x}

    state, x = {"sum": draw(8), "last": draw(8) * 2}, draw(8)
    program = strew.compile(jax.jit(add, donate_argnums=0).lower(state, x, x))
    assert program.argument_names == ["state.sum", "x"]
    with pytest.raises(ValueError, match=r"no argument is named 'state\.lost'"):
        program.place({"state.sum": x, "state.lost": x.copy()})
    program.place({f"state.{name}": value for name, value in state.items()})
    for _ in range(2):
        state = add(state, None, x)
        assert_close(program(-x, x), state)
    with pytest.raises(TypeError, match="expected 1 arrays"):
        program(state, x, x)


def test_a_donation_that_cannot_be_used_is_reported():
    shardings = {"in_shardings": placed("dp"), "out_shardings": placed("tp")}
    with pytest.warns(UserWarning, match="donated argument w is not updated"):
        strew.compile(jax.jit(lambda w: w + 1, donate_argnums=0, **shardings).lower(draw(8)))


@pytest.fixture
def without_shardy():
    jax.config.update("jax_use_shardy_partitioner", False)
    yield
    jax.config.update("jax_use_shardy_partitioner", True)


@pytest.mark.usefixtures("without_shardy")
@pytest.mark.parametrize("manual", [{"dp", "tp"}, {"tp"}], ids=["all", "some"])
def test_the_shardings_from_before_shardy(manual):
    specs = {"in_specs": PartitionSpec("tp"), "out_specs": PartitionSpec(), "axis_names": manual}
    mapped = jax.shard_map(lambda y: lax.psum(y * y, "tp"), mesh=MESH, **specs)

    def function(x, w):
        return mapped(
            lax.with_sharding_constraint(x @ w, placed(PartitionSpec.UNCONSTRAINED, "dp"))
        )

    x, w = draw(8, 16), draw(16, 4)
    jitted = jax.jit(function, in_shardings=(placed(("tp", "dp")), placed("tp")))
    program = strew.compile(jitted.lower(x, w))
    assert [each["bytes"] for each in program.report["arguments"]] == [x.nbytes / 4, w.nbytes / 2]
    assert_close(program(x, w), ((x @ w) ** 2).reshape(2, 4, 4).sum(0))


@pytest.mark.parametrize("donated", [(), (0,)])
def test_flax_modules_are_updated(donated):
    nnx = pytest.importorskip("flax.nnx")

    @nnx.jit(donate_argnums=donated)
    def train(model, x):
        value, slopes = nnx.value_and_grad(lambda model: (model(x) ** 2).sum())(model)
        nnx.update(model, jax.tree.map(lambda p, g: p - g, nnx.state(model), slopes))
        return value

    ours, theirs = (nnx.Linear(8, 4, rngs=nnx.Rngs(0)) for _ in range(2))
    x = draw(6, 8)
    placements = {"x": "S(0)", "model.kernel": "S(1)"}
    program = strew.compile(train.lower(ours, x), mesh={"dp": 2}, placements=placements)
    for _ in range(3):
        assert_close(program(ours, x), train(theirs, x))
    assert_close(np.asarray(ours.kernel[...]), theirs.kernel[...])


def test_a_flax_and_optax_loop_moves_only_its_batch(monkeypatch):
    import optax
    from flax import nnx

    def start():
        model = nnx.Linear(8, 4, rngs=nnx.Rngs(0))
        return model, nnx.Optimizer(model, optax.adamw(0.1), wrt=nnx.Param)

    @nnx.jit(donate_argnums=(0, 1))
    def step(model, optimizer, x):
        loss, gradients = nnx.value_and_grad(lambda each: (each(x) ** 2).mean())(model)
        optimizer.update(model, gradients)
        return loss

    x, ours, theirs = np.ones((6, 8), np.float32), start(), start()
    program = strew.compile(
        step.lower(*ours, x), mesh={"tp": 2}, placements={"*kernel": "shard(1)"}
    )
    losses, moved = [program(*ours, x)], []
    for method in "scatter", "gather":
        own = getattr(strew._stored.Stored, method)

        def note(self, *args, inner=own, **kwargs):
            moved.append(self.shape)
            return inner(self, *args, **kwargs)

        monkeypatch.setattr(strew._stored.Stored, method, note)
    losses += [program(*ours, x) for _ in range(3)]
    assert moved == [x.shape, ()] * 3
    np.testing.assert_allclose(losses, [step(*theirs, x) for _ in range(4)], rtol=1e-4)
    np.testing.assert_allclose(ours[0](x), theirs[0](x), atol=1e-5)


def test_what_cannot_be_imported_is_named():
    with pytest.raises(strew.Error, match=r"cannot import .*@lapack_ssyevd_ffi"):
        strew.compile(jax.jit(jnp.linalg.eigh).lower(draw(8, 8)))
