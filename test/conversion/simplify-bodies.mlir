// RUN: strew-opt %s --strew-simplify-bodies | FileCheck %s

strew.mesh @mesh []

// CHECK:     func.func @main(%[[X:.+]]: tensor<4xf32>, %[[SCALE:.+]]: tensor<f32>, %[[OUT:.+]]: tensor<8xf32>)
// CHECK-NOT: tensor.extract
// CHECK:     tensor.dim %[[OUT]]
// CHECK:     linalg.generic
// CHECK:     tensor.extract %[[X]]
// CHECK:     tensor.extract %[[SCALE]]
func.func @main(%x: tensor<4xf32>, %scale: tensor<f32>, %out: tensor<8xf32>) -> tensor<8xf32>
    attributes {strew.partitioned = @mesh} {
  %s = tensor.extract %scale[] : tensor<f32>
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i floordiv 2)>, affine_map<(i) -> (i)>],
                       iterator_types = ["parallel"]} ins(%x : tensor<4xf32>) outs(%out : tensor<8xf32>) {
  ^bb0(%element: f32, %old: f32):
    %c0 = arith.constant 0 : index
    %size = tensor.dim %out, %c0 : tensor<8xf32>
    %count = arith.index_cast %size : index to i32
    %scaled = arith.mulf %element, %s : f32
    %power = math.fpowi %scaled, %count : f32, i32
    linalg.yield %power : f32
  } -> tensor<8xf32>
  return %y : tensor<8xf32>
}
