// RUN: split-file %s %t
// RUN: not strew-compile %t/stablehlo.mlir --emit=spmd 2>&1 | FileCheck %s -DOP=stablehlo.fft
// RUN: not strew-compile %t/other.mlir --emit=spmd 2>&1 | FileCheck %s -DOP=other.op

// CHECK: .mlir:2:8: error: cannot import '[[OP]]'

//--- stablehlo.mlir
func.func @main(%x: tensor<4xcomplex<f32>>) -> tensor<4xcomplex<f32>> {
  %y = "stablehlo.fft"(%x) <{fft_type = #stablehlo<fft_type FFT>}>
      : (tensor<4xcomplex<f32>>) -> tensor<4xcomplex<f32>>
  return %y : tensor<4xcomplex<f32>>
}

//--- other.mlir
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = "other.op"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
