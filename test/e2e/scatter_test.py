"""strew.scatter against NumPy, with each of its dimensions divided."""

import numpy as np
import pytest

from test.conversion.harness import RunError, draw, run
from test.e2e.sharded import check_plans, main, program

UPDATES = {"add": np.add.at, "multiply": np.multiply.at, "max": np.maximum.at, "min": np.minimum.at}
# Of the updates, the indices and the table. Five ranks leave uneven and empty shards.
DIVIDED = {
    "updates": ("shard(0)", "shard(0)", "replicate"),
    "rows": ("replicate", "replicate", "shard(0)"),
    "columns": ("shard(1)", "replicate", "shard(1)"),
    "updates_and_rows": ("shard(0)", "shard(0)", "shard(0)"),
}


def text(kind, divided, drop=""):
    x, ids, table = DIVIDED[divided]
    arguments = [f"x: ?x3xf32 @ {x}", f"ids: ?xi32 @ {ids}", f"table: 7x3xf32 @ {table}"]
    body = f"""%new = strew.scatter {kind} "pc,p->*c" %x at %ids into %table {drop}
        : (!x, !ids, !table) -> !new"""
    return program("r = 5", arguments, [f"new: 7x3xf32 @ {table}"], body)


@pytest.mark.parametrize("divided", DIVIDED)
@pytest.mark.parametrize("kind", ["set", *UPDATES])
def test_repeated_and_dropped_indices(kind, divided):
    ids = np.array([6, 2, -1, 2, 0, 7, 6, 2, 3], np.int32)
    x, table = draw(9, 3), draw(7, 3)
    new, kept = table.copy(), (ids >= 0) & (ids < 7)
    UPDATES.get(kind, np.ndarray.__setitem__)(new, ids[kept], x[kept])
    check_plans(text(kind, divided, "drop"), [x, ids, table], new)


@pytest.mark.parametrize("divided", DIVIDED)
@pytest.mark.parametrize("index", [-1, 7])
def test_an_index_out_of_range_fails_the_call(index, divided):
    with pytest.raises(RunError, match="an index of a scatter is out of range"):
        run(text("add", divided), [draw(2, 3), np.array([1, index], np.int32), draw(7, 3)])


def test_a_region_on_a_divided_batch():
    body = """%new = strew.scatter set "bp,bp->b*" %x at %ids into %table
        : (!x, !ids, !table) -> !new by {
    ^bb0(%given: f32, %old: f32):
      %doubled = arith.addf %old, %old : f32
      %sum = arith.addf %doubled, %given : f32
      strew.update %sum : f32
    }"""
    arguments = ["x: 3x4xf32 @ shard(0)", "ids: 3x4xi64 @ shard(0)", "table: 3x5xf32 @ shard(0)"]
    x, table, ids = draw(3, 4), draw(3, 5), np.arange(12).reshape(3, 4) ** 2 % 5
    new = table.copy()
    for (b, p), index in np.ndenumerate(ids):
        new[b, index] = 2 * new[b, index] + x[b, p]
    done = check_plans(program("r = 2", arguments, ["new: 3x5xf32"], body), [x, ids, table], new)
    assert done.statistics["collectives"] == []


if __name__ == "__main__":
    main(__file__)
