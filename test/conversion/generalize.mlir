// RUN: strew-opt %s --strew-spmd --strew-generalize | FileCheck %s

// CHECK-LABEL: func.func @main
// CHECK:       strew_host.count_flops %c128
// CHECK-NOT:   strew.einsum
// CHECK:       arith.mulf {{.*}} fastmath<contract> : bf16
// CHECK-NOT:   tensor.concat
// CHECK:       tensor.insert_slice {{.*}}[0, 0] [2, 8]
// CHECK:       tensor.insert_slice {{.*}}[0, 8] [2, 4]
// CHECK-NOT:   tensor.pad
// CHECK:       tensor.insert_slice {{.*}}[1, 0] [2, 12]
func.func @main(%x: tensor<2x4xbf16>, %w: tensor<4x8xbf16>, %border: bf16) -> tensor<3x12xbf16> {
  %y = strew.matmul %x, %w : (tensor<2x4xbf16>, tensor<4x8xbf16>) -> tensor<2x8xbf16>
  %both = tensor.concat dim(1) %y, %x : (tensor<2x8xbf16>, tensor<2x4xbf16>) -> tensor<2x12xbf16>
  %padded = tensor.pad %both low[1, 0] high[0, 0] {
  ^bb0(%i: index, %j: index):
    tensor.yield %border : bf16
  } : tensor<2x12xbf16> to tensor<3x12xbf16>
  return %padded : tensor<3x12xbf16>
}

// An empty part would lie at the end of its tensor, where no slice may start.
// CHECK-LABEL: func.func @empty
// CHECK-NOT:   tensor.insert_slice
// CHECK:       return
func.func @empty(%x: tensor<0x3xf32>, %border: f32) -> tensor<1x3xf32> {
  %padded = tensor.pad %x low[1, 0] high[0, 0] {
  ^bb0(%i: index, %j: index):
    tensor.yield %border : f32
  } : tensor<0x3xf32> to tensor<1x3xf32>
  return %padded : tensor<1x3xf32>
}
