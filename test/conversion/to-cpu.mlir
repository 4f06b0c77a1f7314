// RUN: strew-opt %s --strew-spmd --strew-to-host --strew-outline-kernels | FileCheck %s
// RUN: strew-opt %s --strew-spmd --strew-to-cpu | strew-opt | FileCheck %s
// RUN: strew-opt %s --strew-spmd --strew-cpu-pipeline | FileCheck %s --check-prefix=DIALECT
// RUN: strew-compile %s --emit=llvm -o - | FileCheck %s --check-prefix=LLVM

// Two kernels that differ only in their buffers are one function, of one loop.
// CHECK-COUNT-2: strew_host.launch @kernel_0(
// CHECK: func.func private @kernel_0(
// CHECK: sizes [1024] strides [1]
// CHECK-NOT: func.func

// DIALECT: llvm.func @strew.main.run(
// DIALECT: llvm.mlir.global external constant @strew_library

// LLVM: @strew_library = constant
// LLVM: define internal i32 @kernel_0(ptr %{{.+}}, ptr noalias %{{.+}}, ptr noalias
// LLVM: store <{{[0-9]+}} x float>
// LLVM-NOT: @expf
func.func @main(%x: tensor<8x128xf32>, %y: tensor<32x32xf32>) -> (tensor<8x128xf32>, tensor<32x32xf32>) {
  %a = math.exp %x : tensor<8x128xf32>
  %b = math.exp %y : tensor<32x32xf32>
  return %a, %b : tensor<8x128xf32>, tensor<32x32xf32>
}
