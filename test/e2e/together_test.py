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


@pytest.mark.parametrize("threads", [2, 3])
def test_updates_by_transposed_gradients(threads):
    shapes = [(300, 7), (1, 2000), (129, 515), (3, 1500)]
    arguments, body = [], []
    for i, (a, b) in enumerate(shapes):
        arguments += [f"w{i}: {a}x{b}xf32", f"g{i}: {b}x{a}xf32"]
        body.append(f"""%t{i} = linalg.transpose ins(%g{i} : !g{i}) outs(%w{i} : !w{i}) permutation = [1, 0]
        %y{i} = arith.subf %w{i}, %t{i} : !w{i}""")
    results = [f"y{i}: {a}x{b}xf32" for i, (a, b) in enumerate(shapes)]
    inputs = [each for a, b in shapes for each in (draw(a, b), draw(b, a, seed=1))]
    wanted = [w - g.T for w, g in zip(inputs[::2], inputs[1::2], strict=True)]
    text = program("dp = 1", arguments, results, "\n".join(body))
    check(text, inputs, *wanted, flags=[f"--rank-threads={threads}"])


def test_a_branch_result_is_read_before_its_memory_is_reused():
    body = """%zero = arith.constant 0 : index
    %is_positive = arith.cmpi sgt, %n, %zero : index
    %all = scf.if %is_positive -> !d {
      %square = arith.mulf %d, %d : !d
      scf.yield %square : !d
    } else {
      %double = arith.addf %d, %d : !d
      scf.yield %double : !d
    }
    %s = tensor.extract_slice %all[0, 0] [16384, 64] [1, 1] : !d to !y
    %y = math.tanh %s : !y
    %t = math.tanh %b : !b
    %z = strew.matmul %t, %w : (!b, !w) -> !z"""
    arguments = ["n: index", "d: ?x64xf32", "b: 16384x128xf32", "w: 128x8xf32"]
    text = program("dp = 1", arguments, ["y: 16384x64xf32", "z: 16384x8xf32"], body)
    d, b, w = draw(16384, 64), draw(16384, 128), draw(128, 8)
    wanted = np.tanh(d * d), np.tanh(b.astype(np.float64)) @ w
    check(text, [np.int64(1), d, b, w], *wanted, flags=["--rank-threads=3"])


if __name__ == "__main__":
    main(__file__)
