// RUN: strew-opt %s --strew-spmd --strew-to-host --strew-share-kernels | FileCheck %s

// CHECK: strew_host.parallel %c32
// CHECK: strew_host.kernel
// CHECK: math.exp
// CHECK-NOT: strew_host.parallel
// CHECK: math.tanh
func.func @main(%large: tensor<1024x1024xf32>, %small: tensor<64xf32>)
    -> (tensor<1024x1024xf32>, tensor<64xf32>) {
  %a = math.exp %large : tensor<1024x1024xf32>
  %b = math.tanh %small : tensor<64xf32>
  return %a, %b : tensor<1024x1024xf32>, tensor<64xf32>
}
