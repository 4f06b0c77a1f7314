"""What is measured on a sample of a deep model's layers holds for the whole."""

from random import Random

import numpy as np
import pytest

from test.conversion.harness import check, draw, run
from test.e2e.sharded import main, program
from test.e2e.steps import PLACEMENTS, report, step

LAYERS = 24


def forward(placements, loops):
    """Layers of tanh(x a) b + x. With `loops`, each then multiplies twice by b, in a loop."""
    body = []
    for i in range(LAYERS):
        body.append(f"""%p{i} = strew.matmul %x{i}, %a{i} : (!x0, !a0) -> !x0
        %t{i} = math.tanh %p{i} : !x0
        %y{i} = strew.matmul %t{i}, %b{i} : (!x0, !a0) -> !x0
        %s{i} = arith.addf %y{i}, %x{i} : !x0
        %x{i + 1} = scf.for %i = %zero to %trips step %one iter_args(%z = %s{i}) -> !x0 {{
          %next = strew.matmul %z, %b{i} : (!x0, !a0) -> !x0
          scf.yield %next : !x0
        }}""")
    trips = 2 if loops else 0
    numbers = {"zero": 0, "one": 1, "trips": trips}
    constants = [f"%{name} = arith.constant {n} : index" for name, n in numbers.items()]
    weights = [
        f"{name}{i}: 32x32xf32 @ {placement}"
        for i in range(LAYERS)
        for name, placement in zip("ab", placements, strict=True)
    ]
    x = "64x32xf32 @ shard(0)"
    text = program(
        "tp = 2", [f"x0: {x}", *weights], [f"x{LAYERS}: {x}"], "\n".join(constants + body)
    )
    inputs = [draw(64, 32), *(draw(32, 32, seed=i) / 6 for i in range(2 * LAYERS))]
    y = inputs[0].astype(np.float64)
    for a, b in zip(inputs[1::2], inputs[2::2], strict=True):
        y = (np.tanh(y @ a) @ b + y) @ np.linalg.matrix_power(b.astype(np.float64), trips)
    return text, inputs, y


@pytest.mark.parametrize("hardware", ["cpu", "h100"])
@pytest.mark.parametrize("loops", [False, True])
@pytest.mark.parametrize("placements", [("shard(1)", "shard(0)"), ("shard(0)", "shard(0)")])
def test_the_peak_covers_a_forward_pass(tmp_path, placements, loops, hardware):
    text, inputs, y = forward(placements, loops)
    flags = [f"--hardware={hardware}"]
    for _ in "free", "at the limit":
        peak = report(tmp_path, text, *flags)["peak_bytes"]
        done = check(text, inputs, y, tolerance=1e-3, flags=flags)
        assert done.statistics["allocated_bytes"] <= peak
        flags.append(f"--memory-limit={peak}")


@pytest.mark.parametrize("hardware", ["cpu", "h100"])
@pytest.mark.parametrize("placement", PLACEMENTS)
def test_the_peak_covers_a_training_step(tmp_path, placement, hardware):
    text, inputs, gradients = step(Random(0), LAYERS, 64, 16, "dp = 2", placement)
    flags = [f"--hardware={hardware}"]
    done = check(text, inputs, *gradients, tolerance=1e-3, flags=flags)
    assert done.statistics["allocated_bytes"] <= report(tmp_path, text, *flags)["peak_bytes"]


def test_the_peak_covers_layers_that_multiply_one_tensor(tmp_path):
    """The back end merges such products across layers. The head would hide that in a sample."""
    shapes = {"source": (1024, 128), "x0": (1024, 64), "head": (64, 512)}
    body = []
    for i in range(LAYERS):
        shapes[f"w{i}"] = 128, 64
        body.append(f"""%k{i} = strew.matmul %source, %w{i} : (!source, !w0) -> !x0
        %t{i} = math.tanh %x{i} : !x0
        %s{i} = math.sin %t{i} : !x0
        %x{i + 1} = arith.mulf %s{i}, %k{i} : !x0""")
    body.append(f"""%h = strew.matmul %x{LAYERS}, %head : (!x0, !head) -> !h
    %y = strew.einsum "rh,ch->rc" %h, %head : (!h, !head) -> !y""")
    arguments = [f"{name}: {a}x{b}xf32" for name, (a, b) in shapes.items()]
    text = program("dp = 1", arguments, ["y: 1024x64xf32"], "\n".join(body), h="1024x512xf32")
    done = run(text, [draw(*shape) for shape in shapes.values()])
    assert done.statistics["allocated_bytes"] <= report(tmp_path, text)["peak_bytes"]


if __name__ == "__main__":
    main(__file__)
