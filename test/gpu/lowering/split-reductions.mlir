// RUN: strew-opt %s --strew-spmd --strew-to-host=cuda --strew-split-reductions | FileCheck %s

// The pieces' sums are stored as wide as they are kept.
// CHECK: sizes [512, 32768] strides [1, 0] : <f64>
// CHECK: strew_host.stage ins({{.*}}<bf16>) outs({{.*}}<f64>) reductions 1
// CHECK: strew_host.stage ins({{.*}}<f64>) outs({{.*}}<bf16>) reductions 1
func.func @main(%x: tensor<16777216xbf16>) -> tensor<bf16> {
  %zero = arith.constant dense<0.0> : tensor<bf16>
  %y = linalg.reduce { arith.addf } ins(%x : tensor<16777216xbf16>) outs(%zero : tensor<bf16>) dimensions = [0]
  return %y : tensor<bf16>
}
