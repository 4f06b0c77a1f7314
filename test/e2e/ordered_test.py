"""Scans, sorts and top-k against NumPy, on rows that are long, divided, tied and full of NaN."""

import numpy as np
import pytest

from test.conversion.harness import ELEMENTS, RunError, draw, run
from test.e2e.sharded import SLOW_LINKS, check_on, kinds, main, program, traffic


def with_ties(*shape, element="f32"):
    """Few distinct numbers, and some of each special one."""
    rng = np.random.default_rng(shape)
    x = rng.integers(-20, 21, shape) / 4
    for special in (np.nan, -np.nan, np.inf, -np.inf, -0.0):
        x[rng.random(shape) < 1 / shape[-1]] = special
    return x.astype(ELEMENTS[element])


def order_of(x, descends=False):
    """As `torch.argsort(x, stable=True)`: NaN is the largest, and -0 equals 0."""
    ranks = np.unique(x.astype(float), return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descends else ranks, -1, kind="stable")


def take(x, order):
    return np.take_along_axis(x, order, -1)


def backwards(scan, x):
    return scan(x[:, ::-1], 1)[:, ::-1]


# One block, several, and blocks of blocks. Of 4 elements, two of the six ranks hold none.
ROWS = pytest.mark.parametrize(
    ("declared", "size", "placements"),
    [
        (37, 37, "shard(0), replicate"),
        (1000, 1000, "shard(0), shard(1)"),
        (20000, 20000, "replicate, shard(0)"),
        ("?", 4, "shard(1), shard(1)"),
        ("?", 30011, "shard(1), shard(1)"),
    ],
)


@ROWS
def test_sums_and_their_kin(declared, size, placements):
    body = """
    %sums = strew.scan sum %x dim 1 : !x
    %tails = strew.scan sum %x dim 1 reverse : !x
    %logs = strew.scan logsumexp %masked dim 1 : !x
    %products = strew.scan prod %factors dim 1 reverse : !x
    """
    shape = f"5x{declared}xf32"
    arguments = [f"{name}: {shape} @ {placements}" for name in ("x", "masked", "factors")]
    results = [f"{name}: {shape}" for name in ("sums", "tails", "logs", "products")]
    x = draw(5, size)
    masked, factors = np.where(x < 0.5, -np.inf, 100 * x).astype(np.float32), 1 + x / 128
    masked[0, -2:] = np.inf
    check_on(
        SLOW_LINKS,
        program("a = 2, b = 3", arguments, results, body),
        [x, masked, factors],
        x.astype(float).cumsum(1),
        backwards(np.cumsum, x.astype(float)),
        np.logaddexp.accumulate(masked.astype(float), 1),
        backwards(np.cumprod, factors.astype(float)),
        tolerance=2e-6,
    )


@ROWS
def test_running_maxima_and_their_positions(declared, size, placements):
    body = """
    %best, %where = strew.scan max %x dim 1 : !x, !where
    %least = strew.scan min %x dim 1 reverse : !x
    """
    shape = f"5x{declared}x"
    results = [f"best: {shape}bf16", f"where: {shape}i64", f"least: {shape}bf16"]
    text = program("a = 2, b = 3", [f"x: {shape}bf16 @ {placements}"], results, body)
    x = with_ties(5, size, element="bf16")
    x[0] = -np.inf
    wide = x.astype(float)
    best = np.maximum.accumulate(wide, 1)
    where = np.maximum.accumulate(np.where((wide == best) | np.isnan(wide), np.arange(size), 0), 1)
    check_on(
        SLOW_LINKS, text, [x], best, where, backwards(np.minimum.accumulate, wide), tolerance=0
    )


def test_sums_down_many_columns():
    text = program(
        "a = 1", ["x: 300x1030xf32"], ["y: 300x1030xf32"], "%y = strew.scan sum %x dim 0 : !x"
    )
    x = draw(300, 1030)
    check_on(SLOW_LINKS, text, [x], x.astype(float).cumsum(0), tolerance=1e-7)


@pytest.mark.parametrize(("element", "first"), [("bf16", 2.0**8), ("f32", 2.0**24)])
def test_a_running_sum_keeps_its_small_terms(element, first):
    x = np.ones(9000, ELEMENTS[element])
    x[0] = first
    text = program(
        "a = 1", [f"x: 9000x{element}"], [f"y: 9000x{element}"], "%y = strew.scan sum %x dim 0 : !x"
    )
    wanted = x.astype(float).cumsum().astype(np.float32).astype(x.dtype)
    check_on(SLOW_LINKS, text, [x], wanted, tolerance=0)


@ROWS
def test_top_k(declared, size, placements):
    many = min(size, 20)
    body = """
    %best, %where = strew.top_k %x dim 1 : !x -> !best, !where
    %least, %places = strew.top_k %x dim 1 smallest : !x -> !least, !places
    """
    results = ["best: 5x3xf32", "where: 5x3xi32", f"least: 5x{many}xf32", f"places: 5x{many}xi64"]
    text = program("a = 2, b = 3", [f"x: 5x{declared}xf32 @ {placements}"], results, body)
    x = with_ties(5, size)
    x[0], x[1] = np.nan, -np.inf
    where, places = order_of(x, descends=True)[:, :3], order_of(x)[:, :many]
    check_on(SLOW_LINKS, text, [x], take(x, where), where, take(x, places), places, tolerance=0)


@pytest.mark.parametrize("element", ["f8E4M3FN", "f16", "f64"])
def test_other_floats_travel_exactly(element):
    body = """
    %x = arith.truncf %wide : !wide to !x
    %best, %where = strew.top_k %x dim 1 : !x -> !best, !where
    %least, %places = strew.scan min %x dim 1 : !x, !places
    %product = strew.scan prod %x dim 1 : !x
    %products = arith.extf %product : !x to !wide
    """
    if element == "f64":
        body = body.replace("arith.truncf", "tensor.cast").replace("arith.extf", "tensor.cast")
    results = ["where: 1x5xi32", "places: 1x600xi32", "products: 1x600xf64"]
    types = {"x": f"1x600x{element}", "best": f"1x5x{element}"}
    text = program("a = 3", ["wide: 1x600xf64 @ shard(1)"], results, body, **types)
    x = np.ones((1, 600))
    x[0, [7, 150, 210, 333, 420, 598]] = 0.5, -2, -0.25, 4, -2, np.nan
    places = np.repeat([*range(8), 150, 420, 598], [*[1] * 7, 143, 270, 178, 2])[None]
    wanted = order_of(x, descends=True)[:, :5], places, x.cumprod(1)
    assert kinds(check_on(SLOW_LINKS, text, [x], *wanted, tolerance=0)) == ["all_gather"] * 3


def test_the_total_order_tells_signs_apart():
    x = np.array([0.0, np.nan, -0.0, -np.nan, -1, np.inf, 0.0, -np.inf], np.float32)
    body = """
    %best, %where = strew.top_k %x dim 0 total : !x -> !x, !where
    %sorted, %from = strew.sort %x, %iota dim 0 total : !x, !iota
    """
    text = program(
        "a = 2", ["x: 8xf32 @ shard(0)", "iota: 8xi32"], ["where: 8xi32", "from: 8xi32"], body
    )
    inputs = [x, np.arange(8, dtype=np.int32)]
    check_on(SLOW_LINKS, text, inputs, [1, 5, 0, 6, 2, 4, 7, 3], [3, 7, 4, 2, 0, 6, 5, 1])


def test_ranks_send_only_totals_and_candidates():
    body = """
    %sums = strew.scan sum %x dim 1 : !x
    %best, %where = strew.top_k %x dim 1 : !x -> !best, !where
    """
    results = ["sums: 2x4096xf32 @ shard(1)", "best: 2x4xf32", "where: 2x4xi64"]
    text = program("a = 4", ["x: 2x4096xf32 @ shard(1)"], results, body)
    x = draw(2, 4096)
    where = order_of(x, descends=True)[:, :4]
    # --check also compares with the unsharded program, whose sums are rounded otherwise.
    done = check_on(
        SLOW_LINKS, text, [x], x.astype(float).cumsum(1), take(x, where), where, flags=["--check"]
    )
    assert sorted(traffic(done)) == [("all_gather", 4, 4 * 2 * 4), ("all_gather", 4, 4 * 2 * 4 * 8)]


def test_top_k_of_too_few_is_an_error():
    body = "%best, %where = strew.top_k %x dim 0 : !x -> !best, !where"
    text = program("a = 2", ["x: ?xf32 @ shard(0)"], ["best: 3xf32", "where: 3xi32"], body)
    with pytest.raises(RunError, match="takes 3 elements, which is more than there are in"):
        run(text, [draw(2)], results=2)


@pytest.mark.parametrize(
    ("element", "declared", "size"), [("f32", 301, 301), ("f64", "?", 130), ("f16", "?", 0)]
)
def test_sorts_are_stable(element, declared, size):
    body = f"""
    %up, %rising = strew.sort %x, %iota dim 1 : !x, !iota
    %down, %falling = strew.sort %x, %iota dim 1 descending : !x, !iota
    %thirds, %grouped = strew.sort %x, %iota dim 1 : !x, !iota by {{
    ^bb0(%a: {element}, %b: {element}, %i: i64, %j: i64):
      %three = arith.constant 3 : i64
      %m = arith.remui %i, %three : i64
      %n = arith.remui %j, %three : i64
      %less = arith.cmpi slt, %m, %n : i64
      strew.precedes %less
    }}
    """
    shape = f"2x{declared}x"
    results = [f"{name}: {shape}{element}" for name in ("up", "thirds")]
    results += [f"{name}: {shape}i64" for name in ("rising", "falling")]
    text = program("a = 3", [f"x: {shape}{element} @ shard(0)", f"iota: {shape}i64"], results, body)
    x = with_ties(2, size + 1, element=element)[:, 1:]
    iota = np.tile(np.arange(size), (2, 1))
    wanted = take(x, order_of(x)), take(x, order_of(iota % 3)), order_of(x), order_of(x, True)
    assert kinds(check_on(SLOW_LINKS, text, [x, iota], *wanted, tolerance=0)) == []


if __name__ == "__main__":
    main(__file__)
