// RUN: strew-opt %s --strew-spmd --strew-to-gpu | FileCheck %s --implicit-check-not=gpu.launch_func --implicit-check-not=tf32
// RUN: strew-compile %s --target=cuda --tf32 --emit=gpu -o - | FileCheck %s --check-prefix=TF32

// A transpose, a broadcast batch and the result's stride order are all strides.
// CHECK:      strew_cuda.cublas async
// CHECK-NEXT:   strew_host.product
// TF32:       strew_host.product {{.*}} {strew_cuda.tf32}
func.func @main(%a: tensor<32x8xf32>, %b: tensor<4x32x16xf32>)
    -> (tensor<4x8x16xf32> {strew.stride_order = array<i64: 2, 0, 1>}) {
  %empty = tensor.empty() : tensor<8x32xf32>
  %t = linalg.transpose ins(%a : tensor<32x8xf32>) outs(%empty : tensor<8x32xf32>) permutation = [1, 0]
  %0 = strew.matmul %t, %b : (tensor<8x32xf32>, tensor<4x32x16xf32>) -> tensor<4x8x16xf32>
  return %0 : tensor<4x8x16xf32>
}
