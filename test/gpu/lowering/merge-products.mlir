// RUN: strew-compile %s --target=cuda --emit=gpu | FileCheck %s

// Each conversion writes its part of one weight, and a weight that is used as it is stays apart.
// CHECK: strew_host.entry
// CHECK-COUNT-2: gpu.launch_func
// CHECK-NOT: gpu.launch_func
// CHECK-COUNT-2: strew_host.product
// CHECK-NOT: strew_host.product
func.func @main(%x: tensor<?x64xbf16>, %wq: tensor<64x64xf32>, %wk: tensor<16x64xf32>, %wv: tensor<16x64xbf16>)
    -> (tensor<?x64xbf16>, tensor<?x16xbf16>) {
  %narrowQ = arith.truncf %wq : tensor<64x64xf32> to tensor<64x64xbf16>
  %q = strew.einsum "mk,nk->mn" %x, %narrowQ : (tensor<?x64xbf16>, tensor<64x64xbf16>) -> tensor<?x64xbf16>
  %narrowK = arith.truncf %wk : tensor<16x64xf32> to tensor<16x64xbf16>
  %k = strew.einsum "mk,nk->mn" %x, %narrowK : (tensor<?x64xbf16>, tensor<16x64xbf16>) -> tensor<?x16xbf16>
  %v = strew.einsum "mk,nk->mn" %x, %wv : (tensor<?x64xbf16>, tensor<16x64xbf16>) -> tensor<?x16xbf16>
  %square = arith.mulf %q, %q : tensor<?x64xbf16>
  %both = arith.mulf %k, %v : tensor<?x16xbf16>
  return %square, %both : tensor<?x64xbf16>, tensor<?x16xbf16>
}
