// RUN: strew-opt %s --strew-spmd --strew-to-host=cuda --strew-fuse-biases | FileCheck %s --implicit-check-not=strew_host.kernel

// CHECK: strew_host.fused_product
!t = tensor<8x8xf32>
func.func @main(%x: !t, %w: !t, %bias: tensor<8xf32>) -> !t {
  %product = strew.matmul %x, %w : (!t, !t) -> !t
  %rows = linalg.broadcast ins(%bias : tensor<8xf32>) outs(%x : !t) dimensions = [0]
  %y = arith.addf %product, %rows : !t
  return %y : !t
}
