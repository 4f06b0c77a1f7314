"""Work that the back end does together, against NumPy: narrow products, and many tensors' updates."""

import numpy as np
import pytest

from test.conversion.harness import check, draw
from test.e2e.sharded import main, program


@pytest.mark.parametrize("is_transposed", [False, True])
def test_narrow_products_of_one_input(is_transposed):
    widths = [8, 24, 3]
    shapes = [(width, 256) if is_transposed else (256, width) for width in widths]
    arguments = ["x: 2x1024x256xf32 @ shard(0)"]
    arguments += [f"w{i}: {a}x{b}xf32 @ replicate" for i, (a, b) in enumerate(shapes)]
    equation = "abc,dc->abd" if is_transposed else "abc,cd->abd"
    body = "\n".join(
        f'%y{i} = strew.einsum "{equation}" %x, %w{i} : (!x, !w{i}) -> !y{i}' for i in range(3)
    )
    results = [f"y{i}: 2x1024x{width}xf32" for i, width in enumerate(widths)]
    x, *weights = inputs = [draw(2, 1024, 256), *(draw(*shape) for shape in shapes)]
    wanted = [np.einsum(equation, x.astype(np.float64), w) for w in weights]
    check(program("dp = 2", arguments, results, body), inputs, *wanted)


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_updates_of_many_tensors(threads):
    sizes = np.random.default_rng(0).choice([1, 7, 1023, 1024, 1025, 30_000], 70)
    arguments = [f"{name}{i}: {size}xf32" for i, size in enumerate(sizes) for name in "wg"]
    body = "\n".join(
        f"%s{i} = math.tanh %g{i} : !g{i}  %y{i} = arith.subf %w{i}, %s{i} : !w{i}"
        for i in range(len(sizes))
    )
    results = [f"y{i}: {size}xf32" for i, size in enumerate(sizes)]
    inputs = [draw(size, seed=2 * i + own) for i, size in enumerate(sizes) for own in (0, 1)]
    wanted = [w - np.tanh(g) for w, g in zip(inputs[::2], inputs[1::2], strict=True)]
    text = program("dp = 1", arguments, results, body)
    check(text, inputs, *wanted, flags=[f"--rank-threads={threads}"])


if __name__ == "__main__":
    main(__file__)
