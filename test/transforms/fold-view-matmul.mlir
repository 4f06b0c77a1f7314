// RUN: strew-opt %s --strew-fold-view-matmul | FileCheck %s

!x = tensor<3x5x8xf32>
!rows = tensor<15x8xf32>
!w = tensor<8x6xf32>
!p = tensor<15x6xf32>
!y = tensor<3x5x6xf32>

// CHECK-LABEL: @forward
// CHECK-NEXT: strew.einsum "abd,dc->abc" %arg0, %arg1
// CHECK-NEXT: return
func.func @forward(%x: !x, %w: !w) -> !y {
  %rows = strew.view %x : (!x) -> !rows
  %p = strew.matmul %rows, %w : (!rows, !w) -> !p
  %y = strew.view %p : (!p) -> !y
  return %y : !y
}

// CHECK-LABEL: @transposed_weight_and_bias
// CHECK-NOT: tensor<15x
// CHECK: strew.einsum "abd,cd->abc" %arg0, %arg1
// CHECK-NOT: tensor<15x
// CHECK: return
func.func @transposed_weight_and_bias(%x: !x, %wt: tensor<6x8xf32>, %b: tensor<6xf32>) -> !y {
  %rows = strew.view %x : (!x) -> !rows
  %e = tensor.empty() : !w
  %w = linalg.transpose ins(%wt : tensor<6x8xf32>) outs(%e : !w) permutation = [1, 0]
  %p = strew.matmul %rows, %w : (!rows, !w) -> !p
  %biases = strew.repeat %b : (tensor<6xf32>) -> !p
  %q = arith.addf %p, %biases : !p
  %y = strew.view %q : (!p) -> !y
  return %y : !y
}

// CHECK-LABEL: @weight_gradient
// CHECK-NEXT: strew.einsum "cda,cdb->ab" %arg0, %arg1
// CHECK-NEXT: return
func.func @weight_gradient(%x: !x, %dy: !y) -> !w {
  %rows = strew.view %x : (!x) -> !rows
  %errors = strew.view %dy : (!y) -> !p
  %e = tensor.empty() : tensor<8x15xf32>
  %columns = linalg.transpose ins(%rows : !rows) outs(%e : tensor<8x15xf32>) permutation = [1, 0]
  %dw = strew.matmul %columns, %errors : (tensor<8x15xf32>, !p) -> !w
  return %dw : !w
}

// CHECK-LABEL: @upstream
// CHECK-NEXT: strew.einsum "abd,dc->abc" %arg0, %arg1
// CHECK-NEXT: return
func.func @upstream(%x: !x, %w: !w) -> !y {
  %rows = tensor.collapse_shape %x [[0, 1], [2]] : !x into !rows
  %zero = arith.constant dense<0.0> : !p
  %p = linalg.matmul ins(%rows, %w : !rows, !w) outs(%zero : !p) -> !p
  %y = tensor.expand_shape %p [[0, 1], [2]] output_shape [3, 5, 6] : !p into !y
  return %y : !y
}

// CHECK-LABEL: @broadcast_weight
// CHECK-NEXT: strew.einsum "abd,dc->abc" %arg0, %arg1
// CHECK-NEXT: return
func.func @broadcast_weight(%x: !x, %w: !w) -> !y {
  %e = tensor.empty() : tensor<3x8x6xf32>
  %ws = linalg.broadcast ins(%w : !w) outs(%e : tensor<3x8x6xf32>) dimensions = [0]
  %zero = arith.constant dense<0.0> : !y
  %y = linalg.batch_matmul ins(%x, %ws : !x, tensor<3x8x6xf32>) outs(%zero : !y) -> !y
  return %y : !y
}

// The rows come apart otherwise than they were joined, so one view must stay.
// CHECK-LABEL: @other_rows
// CHECK: strew.view
// CHECK: return %{{.*}} : tensor<5x3x6xf32>
func.func @other_rows(%x: !x, %w: !w) -> tensor<5x3x6xf32> {
  %rows = strew.view %x : (!x) -> !rows
  %p = strew.matmul %rows, %w : (!rows, !w) -> !p
  %y = strew.view %p : (!p) -> tensor<5x3x6xf32>
  return %y : tensor<5x3x6xf32>
}
