"""A function with late tensors gives the same results, whatever lives across its pause."""

import numpy as np

from test.conversion.harness import draw
from test.e2e.sharded import check_plans, main

STEP = """
strew.mesh @mesh [tp = 3]
!x = tensor<?x4xf32>
!sum = tensor<f32>
func.func @main(%x: !x {strew.sharding = #strew.sharding<@mesh, [shard(0)]>}, %count: tensor<i64>,
                %dy: !x {strew.late}) -> (!x, f32, !x {strew.late}, !sum {strew.late}) {
  %y = math.exp %x : !x
  %zero = arith.constant 0 : index
  %first = tensor.extract %y[%zero, %zero] : !x
  // Its size depends on data, so it lies outside the workspace.
  %number = tensor.extract %count[] : tensor<i64>
  %size = arith.index_cast %number : i64 to index
  %empty = tensor.empty(%size) : tensor<?xf32>
  %filled = linalg.fill ins(%first : f32) outs(%empty : tensor<?xf32>) -> tensor<?xf32>
  %sums = strew.scan sum %filled dim 0 : tensor<?xf32>

  %dx = arith.mulf %y, %dy : !x
  %corner = tensor.extract %dx[%zero, %zero] : !x
  %start = arith.addf %corner, %first : f32
  %init = tensor.from_elements %start : !sum
  %total = linalg.reduce { arith.addf } ins(%sums : tensor<?xf32>) outs(%init : !sum) dimensions = [0]
  return %y, %first, %dx, %total : !x, f32, !x, !sum
}"""


def test_tensors_scalars_and_allocations_outlast_a_pause():
    x, dy = draw(5, 4), draw(5, 4, seed=1)
    y = np.exp(x)
    total = y[0, 0] * (dy[0, 0] + 1 + 21)
    check_plans(STEP, [x, np.array(6), dy], y, y[0, 0], y * dy, total)


if __name__ == "__main__":
    main(__file__)
