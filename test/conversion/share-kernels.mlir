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

// Tensors that are each too small to share are shared together.
// CHECK-LABEL: @alike
// CHECK: strew_host.parallel %c99
// CHECK-NOT: strew_host.parallel
// CHECK-COUNT-3: math.exp
// CHECK-NOT: strew_host.parallel
!a = tensor<200x250xf32>
!b = tensor<7xf32>
func.func @alike(%a: !a, %b: !b, %c: !a) -> (!a, !b, !a) {
  %x = math.exp %a : !a
  %y = math.exp %b : !b
  %z = math.exp %c : !a
  return %x, %y, %z : !a, !b, !a
}

// CHECK-LABEL: @dependent
// CHECK-NOT: strew_host.parallel
func.func @dependent(%a: !a) -> (!a, !a) {
  %x = math.exp %a : !a
  %kept = strew.barrier %x : !a
  %y = math.exp %kept : !a
  return %x, %y : !a, !a
}
