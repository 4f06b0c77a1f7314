// RUN: strew-compile %s --emit=llvm -o %t.ll --mlir-print-ir-after-all 2>&1 | FileCheck %s

// CHECK: IR Dump After {{.*}} (strew-generalize)
// CHECK: IR Dump After {{.*}} (strew-expand-scatters)
// CHECK: IR Dump After {{.*}} (strew-simplify-bodies)
// CHECK: IR Dump After {{.*}} (strew-fuse)
// CHECK: IR Dump After {{.*}} (strew-bufferize)
// CHECK: IR Dump After {{.*}} (strew-widen-sums)
// CHECK: IR Dump After {{.*}} (strew-group-rows)
// CHECK: IR Dump After {{.*}} (strew-tile-chains)
// CHECK: IR Dump After {{.*}} (strew-split-products)
// CHECK: IR Dump After {{.*}} (strew-plan-memory)
// CHECK: IR Dump After {{.*}} (strew-share-kernels)
// CHECK: IR Dump After {{.*}} (strew-outline-kernels)
// CHECK: IR Dump After {{.*}} (strew-cpu-to-llvm)
!t = tensor<8x8xf32>
func.func @main(%x: !t, %steps: index) -> !t {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %y = scf.for %i = %c0 to %steps step %c1 iter_args(%h = %x) -> !t {
    %next = strew.matmul %h, %x : (!t, !t) -> !t
    scf.yield %next : !t
  }
  return %y : !t
}
