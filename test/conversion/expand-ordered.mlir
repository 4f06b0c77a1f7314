// RUN: strew-opt %s --strew-spmd --strew-generalize | FileCheck %s

// Two levels of totals, one short row, and the two levels again. A long sum is kept in f64.
// CHECK-LABEL: @scan
// CHECK-NOT: scf.for
// CHECK: } -> tensor<4x1023xf64>
// CHECK: } -> tensor<4x15xf64>
// CHECK: } -> (tensor<4x1xf64>, tensor<4x1x15xf64>)
// CHECK: } -> (tensor<4x16xf64>, tensor<4x16x64xf64>)
// CHECK: } -> (tensor<4x1024xf64>, tensor<4x1024x64xf32>)
func.func @scan(%x: tensor<4x65536xf32>) -> tensor<4x65536xf32> {
  %y = strew.scan sum %x dim 1 : tensor<4x65536xf32>
  return %y : tensor<4x65536xf32>
}

// Keys and positions go through the network's 55 rounds as one tensor. The rest stays out of it.
// CHECK-LABEL: @sort
// CHECK: scf.for {{.*}} to %c55{{.*}} -> (index, index, tensor<1000xi64>)
func.func @sort(%x: tensor<1000xf32>, %tags: tensor<1000xf64>) -> tensor<1000xf64> {
  %y:2 = strew.sort %x, %tags dim 0 : tensor<1000xf32>, tensor<1000xf64>
  return %y#1 : tensor<1000xf64>
}

// Only the 1,024 blocks and the 50 x 64 candidates are sorted.
// CHECK-LABEL: @top_k
// CHECK: scf.for {{.*}} -> (index, index, tensor<1024xi32>,
// CHECK: scf.for {{.*}} -> (index, index, tensor<3200xi32>,
// CHECK-NOT: scf.for
func.func @top_k(%x: tensor<65536xf32>) -> tensor<50xi64> {
  %best, %where = strew.top_k %x dim 0 : tensor<65536xf32> -> tensor<50xf32>, tensor<50xi64>
  return %where : tensor<50xi64>
}
