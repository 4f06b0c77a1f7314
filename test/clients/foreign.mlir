// RUN: split-file %s %t
// RUN: not strew-compile %t/stablehlo.mlir --emit=spmd 2>&1 | FileCheck %s -DOP=stablehlo.tan
// RUN: not strew-compile %t/other.mlir --emit=spmd 2>&1 | FileCheck %s -DOP=other.op

// CHECK: .mlir:2:8: error: cannot import '[[OP]]'

//--- stablehlo.mlir
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = "stablehlo.tan"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

//--- other.mlir
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = "other.op"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
