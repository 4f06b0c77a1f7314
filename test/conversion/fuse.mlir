// RUN: strew-opt %s --strew-spmd --strew-generalize --strew-fuse | FileCheck %s --check-prefix=CPU
// RUN: strew-opt %s --strew-spmd --strew-generalize --strew-fuse=cuda | FileCheck %s --check-prefix=CUDA
// RUN: strew-opt %s --strew-spmd --strew-generalize --strew-fuse=cuda | strew-opt --strew-bufferize | FileCheck %s --check-prefix=FUSED
// RUN: strew-opt %s --strew-spmd --strew-generalize --strew-bufferize | FileCheck %s --check-prefix=STORED

// Only a GPU computes the exponential twice to save storing it.
// CPU:       strew_host.fused
// CPU-NEXT:  ^bb0
// CPU-NEXT:  arith.negf
// CPU-NOT:   strew_host.fused

// CUDA-COUNT-2: strew_host.fused
// CUDA-NOT:     strew_host.fused

// Bufferizing follows the marks, and stores all that has none.
// FUSED-COUNT-2:  strew_host.kernel
// FUSED-NOT:      strew_host.kernel
// STORED-COUNT-4: strew_host.kernel
func.func @main(%x: tensor<64xf32>) -> (tensor<64xf32>, tensor<64xf32>) {
  %n = arith.negf %x : tensor<64xf32>
  %e = math.exp %n : tensor<64xf32>
  %a = arith.addf %e, %x : tensor<64xf32>
  %b = arith.mulf %e, %x : tensor<64xf32>
  return %a, %b : tensor<64xf32>, tensor<64xf32>
}
