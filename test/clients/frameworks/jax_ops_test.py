"""The ops that strew imports itself, against XLA on one device, and what they communicate."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import strew
from jax import lax


def draw(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def whole(dtype, *shape):
    """Integers from all over the type's range."""
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, True)


def check(function, *inputs, ranks=3, results=None):
    """Each input comes with the dimension that ranks divide. Gives the bytes of collectives."""
    values, dims = zip(*inputs, strict=True)
    lowered = jax.jit(lambda *given: function(*given), keep_unused=True).lower(*values)
    placements = {f"given.{n}": "R" if dim is None else f"S({dim})" for n, dim in enumerate(dims)}
    program = strew.compile(lowered, mesh={"x": ranks}, placements=placements, results=results)
    pairs = (jax.tree.leaves(each(*values)) for each in (program, lowered.compile()))
    for ours, theirs in zip(*pairs, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if jnp.issubdtype(ours.dtype, jnp.inexact):
            theirs = np.asarray(theirs).astype(complex)
            slack = 2e-5 * np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            np.testing.assert_allclose(ours.astype(complex), theirs, rtol=0, atol=slack)
        else:
            np.testing.assert_array_equal(ours, theirs)
    return sum(each["bytes"] * (each["count"] or 1) for each in program.report["collectives"])


def test_casts_saturate():
    edges = [
        sign * 2.0**bits + step
        for sign in (1, -1)
        for bits in (7, 8, 16, 31, 32)
        for step in (-1, 0)
    ]
    x = np.float32([np.nan, np.inf, -np.inf, -0.0, -0.9, 0.9, 1e30, *edges])
    pairs = itertools.product(["f4", "f2", jnp.bfloat16], ["i1", "u1", "u2", "i4", "u4", bool])
    with np.errstate(over="ignore"):
        inputs, types = zip(*[((x.astype(real), 0), to) for real, to in pairs], strict=True)
    check(lambda *xs: [x.astype(to) for x, to in zip(xs, types, strict=True)], *inputs)


@pytest.mark.parametrize(("left", "right"), [("u1", "u1"), ("u1", "i1"), ("u2", "u2")])
def test_products_keep_signs(left, right):
    def products(x, w):
        sizes = ([2], [1]), ([0], [0])
        return (
            [lax.dot_general(x, w, sizes, preferred_element_type=to) for to in ("i4", "f4")],
            lax.conv(x, x[:, :, :3], [2], "SAME", preferred_element_type="i4"),
        )

    check(products, (whole(left, 2, 4, 10), 2), (whole(right, 2, 10, 5), 1))


CONVOLUTIONS = {
    "strided": {"window_strides": (2, 3), "padding": "SAME"},
    "cropped": {"window_strides": (1, 2), "padding": [(-1, 2), (0, -2)], "rhs_dilation": (2, 1)},
    "transposed": {"window_strides": (1, 1), "padding": [(2, -1), (1, 1)], "lhs_dilation": (2, 3)},
    "features": {"window_strides": (2, 1), "padding": "VALID", "feature_group_count": 2},
    "batches": {"window_strides": (1, 1), "padding": "SAME", "batch_group_count": 2},
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions_and_their_gradients(name):
    def convolve(x, w):
        return lax.conv_general_dilated(
            x, w, dimension_numbers=("CHNW", "WOHI", "NHWC"), **CONVOLUTIONS[name]
        )

    def both(x, w):
        y, back = jax.vjp(convolve, x, w)
        return y, back(y)

    check(both, (draw(4, 17, 2, 9), 1), (draw(2, 6, 3, 2 if name == "features" else 4), None))


@pytest.mark.parametrize(
    ("window", "strides", "padding", "combine"),
    [
        ((1, 2, 2), (1, 2, 2), "VALID", lax.max),
        ((1, 3, 3), (1, 2, 2), "SAME", lax.max),
        ((2, 5, 1), (1, 1, 3), [(0, 1), (3, 2), (0, 0)], lax.min),
        ((1, 2, 4), (1, 3, 3), "SAME", lax.min),
        ((1, 3, 2), (1, 2, 1), "SAME", lax.add),
    ],
)
def test_the_first_of_equal_elements_gets_a_pool_s_gradient(window, strides, padding, combine):
    start = {lax.max: -np.inf, lax.min: np.inf, lax.add: 0.0}[combine]

    def both(x):
        y, back = jax.vjp(
            lambda x: lax.reduce_window(x, start, combine, window, strides, padding), x
        )
        return y, back(1.0 + jnp.arange(y.size).reshape(y.shape))

    check(both, (draw(2, 13, 8).round(), 1))


def test_reductions_of_nothing():
    def reductions(x, scalar):
        return scalar.sum(), x.max(()), (x > 0).any(()), x[:0].sum(0), (x * 1j)[:, :0].prod()

    check(reductions, (draw(4, 3), 0), (np.float32(-2), None))


def test_a_reduction_may_call():
    larger = jax.jit(lambda a, b: jnp.where(abs(a) > abs(b), a, b))
    check(lambda x: lax.reduce(x, 0.0, larger, [0]), (draw(7, 5), 0))


@pytest.mark.parametrize("x", [draw(3, 20), whole("u1", 3, 20), whole("i4", 3, 20)], ids="fui")
def test_cumulative_ops_are_scans(x):
    kinds = [lax.cumsum, lax.cumprod, lax.cummax, lax.cummin]
    kinds += [lax.cumlogsumexp] if x.dtype == np.float32 else []

    def scans(x):
        return [kind(x, 1, reverse) for kind in kinds for reverse in (False, True)]

    # Windows would fetch whole rows. A scan gathers a total from each rank.
    assert (
        check(scans, (x, 1), results=dict.fromkeys(range(2 * len(kinds)), "S(1)")) <= 10 * 3 * 3 * 8
    )


def test_top_k_has_xla_s_order():
    x = draw(2, 20).round()
    x[0, :5] = np.nan, -0.0, np.inf, 0.0, np.nan
    check(lambda x, u: (lax.top_k(x, 17), lax.top_k(u, 3)), (x, 1), (whole("u1", 2, 20), 1))


def test_complex_functions_at_their_poles():
    check(lambda z: (jnp.log1p(z), jnp.log(z + 1)), (np.complex64([-1, 1e-9j, 3 - 4j]), 0))


def test_run_time_positions_are_clamped():
    def lookups(x, at, unsigned):
        return (
            [lax.dynamic_slice(x, (i, j), (2, 3)) for i, j in (at[:2], unsigned[:2])],
            lax.dynamic_update_slice(x, -x[:3], at[1:3]),
            x.at[unsigned].get(mode="clip"),
            jax.vmap(lambda row, i: lax.dynamic_slice(row, [i], [4]))(x[:4], at),
            x.at[at, at[::-1]].get(mode="fill"),
        )

    at, unsigned = np.int32([-20, 3, 99, -1]), np.uint8([200, 1, 5])
    check(lookups, (draw(7, 8), 0), (at, None), (unsigned, None))


@pytest.mark.parametrize("length", [1, 12, 17, 40, 131])
def test_fourier_transforms(length):
    def transforms(x):
        half = jnp.fft.rfft2(x)
        return half, jnp.fft.irfft2(half * 1j, x.shape), jnp.fft.ifft(lax.complex(x, x * x))

    check(transforms, (draw(3, length), 0))


def test_linear_algebra():
    def solutions(a, b):
        square = a @ a.mT + jnp.eye(5)
        solves = [
            lax.linalg.triangular_solve(
                square,
                b if left else b.mT,
                left_side=left,
                lower=lower,
                transpose_a=flips,
                unit_diagonal=left == lower,
            )
            for left, lower, flips in itertools.product([False, True], repeat=3)
        ]
        factors = lax.linalg.lu(a), lax.linalg.lu(b), lax.linalg.lu(b.mT)
        return (
            solves,
            factors,
            jnp.linalg.cholesky(square),
            jnp.linalg.cholesky(a),
            jnp.linalg.solve(square, b),
        )

    assert (
        check(
            solutions,
            (draw(3, 5, 5), 0),
            (draw(3, 5, 2), 0),
            results=dict.fromkeys(range(20), "S(0)"),
        )
        == 0
    )


def kernel_gradient(strides):
    return jax.grad(lambda w, x: (lax.conv(x, w, strides, "SAME") ** 2).sum())


def pool_gradient(x):
    return jax.grad(lambda x: lax.reduce_window(x, -np.inf, lax.max, (3, 3), (2, 2), "SAME").sum())(
        x
    )


ROW, IDS = (np.int32(5), None), (np.int32([3, 1, 3]), None)
LOGITS, TABLE, IMAGES = (draw(2, 4096), 1), (draw(8, 1024), 1), (draw(4, 2, 16, 16), 0)
KERNEL, PICTURE = (draw(8, 8, 3, 3), None), (draw(1, 8, 256, 64), 2)
# A function, its inputs, how its first result lies, and the bytes that are enough.
TRAFFIC = {
    "argmax": (lambda x: x.argmax(1), [LOGITS], "R", 64),
    "argmin of bf16": (lambda x: x.astype(jnp.bfloat16).argmin(), [(draw(4096), 0)], "R", 32),
    "top_k": (lambda x: lax.top_k(x, 4), [LOGITS], "R", 256),
    "approx_min_k": (lambda x: lax.approx_min_k(x, 4), [LOGITS], "R", 256),
    "kernel gradient": (kernel_gradient((1, 1)), [KERNEL, PICTURE], "R", 16384),
    "strided kernel gradient": (kernel_gradient((2, 2)), [KERNEL, PICTURE], "R", 16384),
    "pool gradient": (pool_gradient, [(draw(1024, 512), 0)], "S(0)", 32768),
    "row": (lambda x, i: x[i], [TABLE, ROW], "S(0)", 0),
    "rows": (lambda x, i: x[i], [TABLE, IDS], "S(1)", 0),
    "windows": (
        jax.vmap(lambda x, i: lax.dynamic_slice_in_dim(x, i, 2), (None, 0)),
        [TABLE, IDS],
        "S(2)",
        0,
    ),
    "updated row": (
        lambda x, i: lax.dynamic_update_index_in_dim(x, -x[0], i, 0),
        [TABLE, ROW],
        "S(1)",
        0,
    ),
    "set row": (lambda x, i: x.at[i].set(1), [TABLE, ROW], "S(1)", 0),
    "row gradient": (jax.grad(lambda x, i: (x[i] ** 2).sum()), [TABLE, ROW], "S(1)", 0),
    "reflection": (
        lambda x: jnp.pad(x, [(0, 0), (0, 0), (2, 1), (1, 3)], "reflect"),
        [IMAGES],
        "S(0)",
        0,
    ),
    "resize": (lambda x: jax.image.resize(x, (4, 2, 9, 20), "nearest"), [IMAGES], "S(0)", 0),
    "patches": (
        lambda x: lax.conv_general_dilated_patches(x, (2, 3), (2, 1), "SAME"),
        [IMAGES],
        "S(0)",
        0,
    ),
}


@pytest.mark.parametrize("name", TRAFFIC)
def test_no_needless_traffic(name):
    function, inputs, result, enough = TRAFFIC[name]
    assert check(function, *inputs, ranks=4, results={0: result}) <= enough


def cross_entropy(h, labels):
    return -jax.nn.log_softmax(h)[jnp.arange(len(h)), labels[:, 0]]


def cross_entropy_slopes(loss):
    return jax.grad(lambda h, labels: loss(h, labels).sum())


# Some count from the end, and some are out of range.
LABELS = np.int32([[0, 5], [-1, 2], [3, 3], [7, 1], [2, -6], [4, 0], [-9, 1], [5, 4]])
COUNTING = {
    "lookup": lambda x, i: x[..., None].repeat(3, 2)[jnp.arange(8), i[:, 0]],
    "constant rows": lambda x, i: x[np.arange(8)[:, None], i],
    "unsigned rows": lambda x, i: x[jnp.arange(8, dtype="u4"), abs(i[:, 0]).astype("u4")],
    "filled": lambda x, i: x.at[jnp.arange(8), i[:, 0]].get(mode="fill"),
    "rows alone": lambda x, _: x.at[jnp.arange(8)].multiply(x[jnp.arange(8)]),
    "second index": lambda x, i: x.T[i[:, 0], jnp.arange(8)],
    "add": lambda x, i: x.at[jnp.arange(8)[:, None], i].add(x[:, :2]),
    "clipped": lambda x, i: x.at[jnp.arange(8), i[:, 0]].set(1, mode="clip"),
    "put": lambda x, i: jnp.put_along_axis(x, i, 1.0, 1, inplace=False),
    "cross entropy": cross_entropy,
    "gradient": cross_entropy_slopes(cross_entropy),
    "gradient of a call": cross_entropy_slopes(jax.jit(cross_entropy)),
}


@pytest.mark.parametrize("name", COUNTING)
def test_an_index_that_counts_is_a_batch(name):
    assert check(COUNTING[name], (draw(8, 6), 0), (LABELS, 0), ranks=4, results={0: "S(0)"}) == 0


def test_indices_that_nearly_count():
    @jax.jit
    def pick(x, rows, i):
        return x[rows, i], x.at[rows, i].add(1)

    def function(x, i):
        rows, i = jnp.arange(8), i[:, 0]
        near = [rows + 1, rows + -1, rows[::-1], jnp.minimum(rows, 6), np.r_[0:7, 0]]
        wide = jnp.arange(300).astype("i1").astype("i4")
        return (
            [pick.__wrapped__(x, each, i) for each in near],
            [pick(x, each, i) for each in (rows, rows + 1)],
            pick(x, rows[:4], i[:4]),
            pick.__wrapped__(x, jnp.arange(4), i[:4]),
            pick.__wrapped__(x[:6], jnp.arange(6), jnp.arange(6)),
            jnp.tile(x, (38, 1))[:300][wide, 0],
        )

    check(function, (draw(8, 6), 0), (LABELS, 0))
