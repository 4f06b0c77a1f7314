// RUN: strew-opt %s --strew-spmd --strew-to-host --strew-fuse-biases=cpu | FileCheck %s

// The gate's product moves after that of its factor.
// CHECK-LABEL: @gated
// CHECK: strew_host.product
// CHECK-NOT: strew_host.kernel
// CHECK: strew_host.fused_product {{.*}} then "silu" times
// CHECK-NOT: strew_host.kernel
!t = tensor<32x32xf32>
func.func @gated(%x: !t, %w: !t, %v: !t) -> !t {
  %one = arith.constant dense<1.0> : !t
  %gate = strew.matmul %x, %w : (!t, !t) -> !t
  %up = strew.matmul %x, %v : (!t, !t) -> !t
  %minus = arith.negf %gate : !t
  %power = math.exp %minus : !t
  %below = arith.addf %power, %one : !t
  %silu = arith.divf %gate, %below : !t
  %y = arith.mulf %silu, %up : !t
  return %y : !t
}

// CHECK-LABEL: @few_rows
// CHECK-NOT: strew_host.fused_product
!row = tensor<2x32xf32>
func.func @few_rows(%x: !row, %w: !t, %r: !row) -> !row {
  %product = strew.matmul %x, %w : (!row, !t) -> !row
  %y = arith.addf %product, %r : !row
  return %y : !row
}
