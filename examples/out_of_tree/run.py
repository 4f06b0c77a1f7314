"""Binds the kernel that model.mlir calls, runs the library that toyc wrote, and checks it."""

import sys

import numpy as np
import strew


def cumsum(arguments: list[strew.Piece], results: list[strew.Piece]) -> None:
    np.cumsum(arguments[0].data, axis=1, out=results[0].data)


def main() -> None:
    program = strew.load(sys.argv[1], kernels={"cumsum": cumsum})
    random = np.random.default_rng(0)
    x = random.standard_normal((5, 6), np.float32)
    w = random.standard_normal((6, 8), np.float32)
    np.testing.assert_allclose(program(x, w), (np.maximum(x, 0) @ w).cumsum(axis=1), atol=1e-5)


if __name__ == "__main__":
    main()
