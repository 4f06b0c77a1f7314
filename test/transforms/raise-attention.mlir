// RUN: strew-opt %s --strew-normalize | FileCheck %s

!x = tensor<2x8x4xf32>
!s = tensor<2x8x8xf32>

// CHECK-LABEL: func @capped
// CHECK:       strew.attention %arg0, %arg1, %arg2 scale 5.000000e-01
// CHECK:         math.tanh
// CHECK-NOT:   tensor<2x8x8xf32>
func.func @capped(%q: !x, %k: !x, %v: !x) -> !x {
  %half = arith.constant dense<0.5> : !s
  %s = strew.einsum "hid,hjd->hij" %q, %k : (!x, !x) -> !s
  %scaled = arith.mulf %s, %half : !s
  %capped = math.tanh %scaled : !s
  %p = linalg.softmax dimension(2) ins(%capped : !s) outs(%s : !s) -> !s
  %y = strew.matmul %p, %v : (!s, !x) -> !x
  return %y : !x
}

// CHECK-LABEL: func @weights_are_returned
// CHECK-NOT:   strew.attention
func.func @weights_are_returned(%q: !x, %k: !x, %v: !x) -> (!x, !s) {
  %s = strew.einsum "hid,hjd->hij" %q, %k : (!x, !x) -> !s
  %p = linalg.softmax dimension(2) ins(%s : !s) outs(%s : !s) -> !s
  %y = strew.matmul %p, %v : (!s, !x) -> !x
  return %y, %p : !x, !s
}

// CHECK-LABEL: func @softmax_over_queries
// CHECK-NOT:   strew.attention
func.func @softmax_over_queries(%q: !x, %k: !x, %v: !x) -> !x {
  %s = strew.einsum "hid,hjd->hij" %q, %k : (!x, !x) -> !s
  %p = linalg.softmax dimension(1) ins(%s : !s) outs(%s : !s) -> !s
  %y = strew.matmul %p, %v : (!s, !x) -> !x
  return %y : !x
}
