"""Upstream ops that have no sharding rule run replicated."""

import numpy as np
import pytest

from test.conversion.harness import check, draw
from test.e2e.sharded import kinds, main, program

X = draw(5, 3, 4)
INDICES = np.int32([[4, 0], [1, 3], [1, 2]])
ARGUMENT = "x: 5x3x4xf32 @ shard(0)"


@pytest.mark.parametrize("shape", [(3, 3), (3, 1, 3, 1)])
def test_gather(shape):
    body = "%y = tensor.gather %x[%i] gather_dims([0, 2]) : (!x, !i) -> !y"
    result = f"y: {'x'.join(map(str, shape))}xf32 @ shard(0)"
    text = program("tp = 2", [ARGUMENT, "i: 3x2xi32 @ replicate"], [result], body)
    wanted = X[INDICES[:, 0], :, INDICES[:, 1]].reshape(shape)
    assert kinds(check(text, [X, INDICES], wanted)) == ["all_gather"]


@pytest.mark.parametrize("shape", [(3, 3), (3, 1, 3, 1)])
def test_scatter(shape):
    body = "%y = tensor.scatter %u into %x[%i] scatter_dims([0, 2]) unique : (!u, !x, !i) -> !x"
    arguments = [ARGUMENT, "i: 3x2xi32", f"u: {'x'.join(map(str, shape))}xf32 @ shard(0)"]
    text = program("tp = 2", arguments, ["y: 5x3x4xf32 @ shard(1)"], body)
    updates, wanted = draw(*shape), X.copy()
    wanted[INDICES[:, 0], :, INDICES[:, 1]] = updates.reshape(3, 3)
    check(text, [X, INDICES, updates], wanted)


@pytest.mark.parametrize(("case", "wanted"), [(2, -X), (5, X * X), (3, X)])
def test_index_switch_and_execute_region(case, wanted):
    body = """%y = scf.index_switch %case -> !x
    case 2 {
      %negated = arith.negf %x : !x
      scf.yield %negated : !x
    }
    case 5 {
      %inner = scf.execute_region -> !x {
        %squared = arith.mulf %x, %x : !x
        scf.yield %squared : !x
      }
      scf.yield %inner : !x
    }
    default {
      scf.yield %x : !x
    }"""
    text = program("tp = 2", [ARGUMENT, "case: index"], ["y: 5x3x4xf32 @ shard(2)"], body)
    check(text, [X, np.int64(case)], wanted)


def test_forall():
    body = """%empty = tensor.empty() : !y
    %y = scf.forall (%i, %j) in (5, 3) shared_outs(%out = %empty) -> !y {
      %row = tensor.extract_slice %x[%i, %j, 0] [1, 1, 4] [1, 1, 1] : !x to tensor<4xf32>
      %negated = arith.negf %row : tensor<4xf32>
      scf.forall.in_parallel {
        tensor.parallel_insert_slice %negated into %out[%j, %i, 0] [1, 1, 4] [1, 1, 1]
            : tensor<4xf32> into !y
      }
    }"""
    text = program("tp = 2", [ARGUMENT], ["y: 3x5x4xf32 @ shard(0)"], body)
    check(text, [X], -X.transpose(1, 0, 2))


if __name__ == "__main__":
    main(__file__)
