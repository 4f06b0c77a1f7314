// RUN: strew-opt %s --strew-spmd --strew-generalize | FileCheck %s

#row = affine_map<(i, j) -> (i)>
#all = affine_map<(i, j) -> (i, j)>

// Each of the 8 indices is checked once, and the lookup of 8 x 64 elements only clamps them.
// CHECK-LABEL: @embedding
// CHECK:       linalg.generic {{.*}} ins(%arg1 : tensor<8xindex>) outs(%{{.*}} : tensor<8xi1>)
// CHECK:         cf.assert %{{.*}}, "an index of 'tensor.extract' is out of range
// CHECK:       linalg.generic {{.*}} outs(%{{.*}} : tensor<8x64xf32>)
// CHECK-NOT:     cf.assert
// CHECK:         arith.minui
// CHECK-NOT:     cf.assert
func.func @embedding(%table: tensor<100x64xf32>, %ids: tensor<8xindex>) -> tensor<8x64xf32> {
  %empty = tensor.empty() : tensor<8x64xf32>
  %rows = linalg.generic {indexing_maps = [#row, #all], iterator_types = ["parallel", "parallel"]}
      ins(%ids : tensor<8xindex>) outs(%empty : tensor<8x64xf32>) {
  ^bb0(%id: index, %out: f32):
    %j = linalg.index 1 : index
    %element = tensor.extract %table[%id, %j] : tensor<100x64xf32>
    linalg.yield %element : f32
  } -> tensor<8x64xf32>
  return %rows : tensor<8x64xf32>
}

// With an index for each element, a second op would save nothing.
// CHECK-LABEL: @elementwise
// CHECK:       linalg.generic
// CHECK-NOT:   linalg.generic
// CHECK:         cf.assert
// CHECK-NOT:   linalg.generic
func.func @elementwise(%table: tensor<100xf32>, %ids: tensor<8x64xindex>) -> tensor<8x64xf32> {
  %empty = tensor.empty() : tensor<8x64xf32>
  %all = linalg.generic {indexing_maps = [#all, #all], iterator_types = ["parallel", "parallel"]}
      ins(%ids : tensor<8x64xindex>) outs(%empty : tensor<8x64xf32>) {
  ^bb0(%id: index, %out: f32):
    %element = tensor.extract %table[%id] : tensor<100xf32>
    linalg.yield %element : f32
  } -> tensor<8x64xf32>
  return %all : tensor<8x64xf32>
}
