"""Argmax over a divided dimension, against a loop over the elements in order."""

import numpy as np
import pytest

from test.conversion.harness import ELEMENTS, generic
from test.e2e.sharded import SLOW_LINKS, check_on, main, program, traffic

# The body's lines for %value and %takes, and the same step in NumPy.
SPELLINGS = {
    "first": (
        "%takes = arith.cmpf ogt, %a, %o0 : T\n%value = arith.select %takes, %a, %o0 : T",
        lambda new, old: (np.where(new > old, new, old), new > old),
    ),
    "last": (
        "%takes = arith.cmpf oge, %a, %o0 : T\n%value = arith.select %takes, %a, %o0 : T",
        lambda new, old: (np.where(new >= old, new, old), new >= old),
    ),
    "torch-mlir": (
        "%takes = arith.cmpf ogt, %a, %o0 : T\n%value = arith.maximumf %a, %o0 : T",
        lambda new, old: (np.maximum(new, old), new > old),
    ),
    "NaN wins": (
        """%better = arith.cmpf ugt, %a, %o0 : T
        %is_number = arith.cmpf ord, %o0, %o0 : T
        %takes = arith.andi %better, %is_number : i1
        %value = arith.select %takes, %a, %o0 : T""",
        lambda new, old: (np.maximum(new, old), ~(new <= old) & ~np.isnan(old)),
    ),
}


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize(
    ("element", "declared", "size", "placements", "ranks", "word"),
    [
        ("f32", 100, 100, "shard(1), shard(1)", 6, 4),
        ("bf16", 100, 100, "shard(0), shard(1)", 3, 4),
        ("f64", 100, 100, "shard(1), replicate", 2, 8),
        ("f32", "?", 4, "shard(1), shard(1)", 6, 8),
    ],
)
def test_one_gather_of_pairs(spelling, element, declared, size, placements, ranks, word):
    lines, step = SPELLINGS[spelling]
    choose = f"""%i = linalg.index 1 : index
    %j = arith.index_cast %i : index to i64
    {lines}
    %place = arith.select %takes, %j, %o1 : i64
    linalg.yield %value, %place : T, i64""".replace("T", element)
    outs = {"%values": f"tensor<64x{element}>", "%places": "tensor<64xi64>"}
    ins = {"%x": f"tensor<64x{declared}x{element}>"}
    body = """%values = arith.constant dense<-2.0> : !best
    %places = arith.constant dense<0> : !y
    """ + generic("%best, %y", "ij->i,i", ins, outs, choose)
    text = program(
        "a = 2, b = 3",
        [f"x: 64x{declared}x{element} @ {placements}"],
        [f"best: 64x{element}", "y: 64xi64"],
        body,
    )

    # Rows with many ties, with nothing above the init, and with a NaN or two.
    rng = np.random.default_rng(size)
    x = np.minimum(rng.integers(-40, 4, (64, size)), rng.integers(-4, 4, (64, 1))).astype(float)
    x[rng.random(x.shape) < 1 / size] = np.nan
    best, places = np.full(64, -2.0), np.zeros(64)
    for position, column in enumerate(x.T):
        best, takes = step(column, best)
        places = np.where(takes, position, places)
    done = check_on(SLOW_LINKS, text, [x.astype(ELEMENTS[element])], best, places, tolerance=0)
    rows = 32 if placements.startswith("shard(0)") else 64
    assert traffic(done) == [("all_gather", ranks, ranks * rows * 2 * word)]


@pytest.mark.parametrize(
    ("element", "predicate", "numbers", "init", "search"),
    [
        ("i1", "ugt", np.bool_, "false", np.argmax),
        ("i1", "ult", np.bool_, "true", np.argmin),
        ("i8", "ugt", np.uint8, 0, np.argmax),
        ("i8", "slt", np.int8, 127, np.argmin),
        ("i32", "ult", np.uint32, -1, np.argmin),
        ("i64", "ugt", np.uint64, 0, np.argmax),
    ],
)
def test_integers_in_either_order(element, predicate, numbers, init, search):
    choose = f"""%i = linalg.index 1 : index
    %j = arith.index_cast %i : index to i64
    %better = arith.cmpi {predicate}, %a, %o0 : T
    %same = arith.cmpi eq, %a, %o0 : T
    %earlier = arith.cmpi ult, %j, %o1 : i64
    %wins_tie = arith.andi %same, %earlier : i1
    %takes = arith.ori %better, %wins_tie : i1
    %value = arith.select %better, %a, %o0 : T
    %place = arith.select %takes, %j, %o1 : i64
    linalg.yield %value, %place : T, i64""".replace("T", element)
    outs = {"%values": f"tensor<64x{element}>", "%places": "tensor<64xi64>"}
    body = f"""%values = arith.constant dense<{init}> : !best
    %places = arith.constant dense<0> : !y
    """ + generic("%best, %y", "ij->i,i", {"%x": f"tensor<64x1000x{element}>"}, outs, choose)
    results = [f"best: 64x{element}", "y: 64xi64"]
    text = program("a = 3", [f"x: 64x1000x{element} @ shard(1)"], results, body)

    rng = np.random.default_rng(0)
    if element == "i1":
        x = (rng.random((64, 1000)) < 0.001) ^ (init == "true")
    else:
        x = rng.integers(np.iinfo(numbers).min, np.iinfo(numbers).max, (64, 1000), numbers, True)
    places = search(x, 1)
    x = x.view(ELEMENTS[element])
    done = check_on(SLOW_LINKS, text, [x], x[np.arange(64), places], places, tolerance=0)
    assert traffic(done) == [("all_gather", 3, 3 * 64 * 2 * max(4, x.itemsize))]


if __name__ == "__main__":
    main(__file__)
