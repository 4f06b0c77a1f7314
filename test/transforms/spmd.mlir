// RUN: strew-opt %s --strew-spmd='mesh=tp=4 arg={0=R} arg={1=S(0)} result={0=R}' | FileCheck %s
// RUN: strew-opt %s --strew-spmd='mesh=tp=4 arg={0=R} arg={1=S(0)} result={0=R} widen-reductions' | FileCheck %s --check-prefix=WIDE
// RUN: strew-opt %s --strew-spmd='mesh=tp=2 arg={0=S(1)} no-fold-view-matmul' | FileCheck %s --check-prefix=FLAT
// RUN: strew-opt %s --strew-spmd | FileCheck %s --check-prefix=ALONE
// RUN: not strew-opt %s --strew-spmd=hardware=abacus 2>&1 | FileCheck %s --check-prefix=UNKNOWN

// CHECK: strew.local_slice %arg0
// CHECK-NEXT: strew.einsum "abd,dc->abc" {{.*}} : (tensor<2x4x256xbf16>, tensor<256x128xbf16>)
// CHECK-NEXT: strew.all_reduce {{.*}} -> tensor<2x4x128xbf16>
// CHECK-NEXT: return

// WIDE: strew.all_reduce {{.*}} -> tensor<2x4x128xf32>
// WIDE: arith.truncf

// FLAT: strew.einsum "ac,cb->ab"

// ALONE: strew.mesh @{{.*}} []
// ALONE: strew.einsum {{.*}} : (tensor<2x4x1024xbf16>, tensor<1024x128xbf16>)

// UNKNOWN: error: hardware profile 'abacus'

func.func @main(%x: tensor<2x4x1024xbf16>, %w: tensor<1024x128xbf16>) -> tensor<2x4x128xbf16> {
  %rows = strew.view %x : (tensor<2x4x1024xbf16>) -> tensor<8x1024xbf16>
  %p = strew.matmul %rows, %w : (tensor<8x1024xbf16>, tensor<1024x128xbf16>) -> tensor<8x128xbf16>
  %y = strew.view %p : (tensor<8x128xbf16>) -> tensor<2x4x128xbf16>
  return %y : tensor<2x4x128xbf16>
}
