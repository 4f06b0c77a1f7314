"""The solver against every way to annotate small random chains of products."""

import itertools
import json
import random

import pytest

from bench import score
from test.conversion.harness import call
from test.e2e.sharded import main, program

PLACEMENTS = ["replicate", "shard(0)", "shard(1)"]


def chain(sizes, ends, first="", second="", middle="?"):
    rows, a, b, c = sizes
    return program(
        "tp = 4",
        [
            f"x: {rows}x{a}xf32 @ {ends[0]}",
            f"v: {a}x{b}xf32 @ {first}",
            f"w: {b}x{c}xf32 @ {second}",
        ],
        [f"y: {rows}x{c}xf32 @ {ends[1]}"],
        f"""%p = strew.matmul %x, %v : (!x, !v) -> !h
        %h = strew.redistribute %p to <@mesh, [{middle}]> : !h
        %y = strew.matmul %h, %w : (!h, !w) -> !y""",
        h=f"{rows}x{b}xf32",
    )


@pytest.mark.parametrize("seed", range(4))
def test_no_annotation_that_fits_is_cheaper(seed, tmp_path):
    (tmp_path / "hardware.json").write_text(json.dumps(score.HARDWARE))

    def plan(text, *flags):
        (tmp_path / "in.mlir").write_text(text)
        files = [f"--hardware={tmp_path}/hardware.json", f"--report={tmp_path}/plan.json"]
        done = call("strew-compile", tmp_path / "in.mlir", *files, "--no-schedule", *flags)
        assert done.returncode == 0, done.stderr
        report = json.loads((tmp_path / "plan.json").read_text())
        return report["peak_bytes"], score.seconds(report)

    rng = random.Random(seed)
    sizes = rng.choices([512, 2048, 4096, 16384], k=4)
    ends = rng.choices(PLACEMENTS, k=2)
    choices = itertools.product(PLACEMENTS, PLACEMENTS, [*PLACEMENTS, "partial(sum)"])
    plans = [plan(chain(sizes, ends, *choice)) for choice in choices]
    for limit in sorted({peak for peak, _ in plans})[::3]:
        peak, seconds = plan(chain(sizes, ends), f"--memory-limit={limit}")
        assert peak <= limit
        assert seconds <= min(price for bytes_, price in plans if bytes_ <= limit) * (1 + 1e-6)


if __name__ == "__main__":
    main(__file__)
