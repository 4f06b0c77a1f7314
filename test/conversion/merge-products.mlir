// RUN: strew-opt %s --strew-spmd --strew-to-host | FileCheck %s

!x = tensor<1024x256xf32>
!narrow = tensor<256x16xf32>
!wide = tensor<256x256xf32>
!y = tensor<1024x16xf32>

// CHECK-LABEL: @narrow_weights
// CHECK: sizes [256, 32]
// CHECK-COUNT-2: strew_host.product
// CHECK-NOT: strew_host.product
func.func @narrow_weights(%x: !x, %wk: !narrow, %wv: !narrow, %wq: !wide) -> (!y, !y, !x) {
  %k = strew.matmul %x, %wk : (!x, !narrow) -> !y
  %v = strew.matmul %x, %wv : (!x, !narrow) -> !y
  %q = strew.matmul %x, %wq : (!x, !wide) -> !x
  return %k, %v, %q : !y, !y, !x
}

// With few rows the time goes to reading the weights, which a copy would double.
// CHECK-LABEL: @few_rows
// CHECK-NOT: strew_host.copy
// CHECK-COUNT-2: strew_host.product
!row = tensor<4x256xf32>
!short = tensor<4x16xf32>
func.func @few_rows(%x: !row, %wk: !narrow, %wv: !narrow) -> (!short, !short) {
  %k = strew.matmul %x, %wk : (!row, !narrow) -> !short
  %v = strew.matmul %x, %wv : (!row, !narrow) -> !short
  return %k, %v : !short, !short
}
