// RUN: strew-opt %s --strew-spmd --strew-to-host=cuda --strew-plan-memory --strew-outline-kernels --strew-map-kernels > %t.mlir
// RUN: FileCheck %s --check-prefix=MAPPED < %t.mlir
// RUN: strew-opt %t.mlir --strew-enqueue-work | FileCheck %s --check-prefix=ENQUEUED
// RUN: strew-opt %t.mlir --strew-enqueue-work --strew-gpu-to-llvm=chip=sm_90 | FileCheck %s --check-prefix=LLVM

// MAPPED:     gpu.launch_func async @kernels::@map_0
// MAPPED-NOT: strew_cuda.cublas
// MAPPED:     gpu.func @map_0

// ENQUEUED: %[[DONE:.+]] = gpu.launch_func async [%{{.+}}] @kernels::@map_0
// ENQUEUED: strew_cuda.cublas async[%[[DONE]]]

// LLVM: llvm.func @strew.main.run(
// LLVM: llvm.mlir.global external constant @strew_library
!t = tensor<8x8xf32>
func.func @main(%x: !t) -> !t {
  %e = math.exp %x : !t
  %y = strew.matmul %e, %x : (!t, !t) -> !t
  return %y : !t
}
