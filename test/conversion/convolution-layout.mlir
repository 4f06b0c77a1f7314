// RUN: strew-opt %s --strew-spmd --strew-to-host | FileCheck %s

// Channels come first here, and last for oneDNN. Only the ends of the chain are copied.
// CHECK: strew_host.copy
// CHECK-NOT: strew_host.copy
// CHECK: strew_host.routine "convolution"
// CHECK-NOT: strew_host.copy
// CHECK: math.tanh
// CHECK-NOT: strew_host.copy
// CHECK: strew_host.routine "convolution"
// CHECK: strew_host.copy
!x = tensor<2x16x12x12xf32>
!h = tensor<2x16x10x10xf32>
!y = tensor<2x16x8x8xf32>
!w = tensor<16x16x3x3xf32>
func.func @main(%x: !x, %w: !w, %v: !w) -> !y {
  %h0 = arith.constant dense<0.0> : !h
  %y0 = arith.constant dense<0.0> : !y
  %h = linalg.conv_2d_nchw_fchw ins(%x, %w : !x, !w) outs(%h0 : !h) -> !h
  %t = math.tanh %h : !h
  %y = linalg.conv_2d_nchw_fchw ins(%t, %v : !h, !w) outs(%y0 : !y) -> !y
  return %y : !y
}
