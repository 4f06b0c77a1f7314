// RUN: strew-opt %s --split-input-file --strew-spmd --strew-to-host --strew-split-products | FileCheck %s

// CHECK-LABEL: strew_host.entry @deep
// CHECK:       [0] sizes [64, 2, 1024] strides [1024, 65539, 1]
// CHECK:       strew_host.product
// CHECK:       [65536] sizes [1, 2, 3]
// CHECK:       strew_host.product {{.*}} {accumulates}
// CHECK:       arith.addf {{.*}} : f64
func.func @deep(%x: tensor<2x65539xf32>, %w: tensor<65539x8xf32>) -> tensor<2x8xf32> {
  %y = strew.matmul %x, %w : (tensor<2x65539xf32>, tensor<65539x8xf32>) -> tensor<2x8xf32>
  return %y : tensor<2x8xf32>
}

// -----

// CHECK-LABEL: strew_host.entry @ordinary
// CHECK-NOT:   strew_host.kernel
func.func @ordinary(%x: tensor<2x32768xf32>, %w: tensor<32768x8xf32>) -> tensor<2x8xf32> {
  %y = strew.matmul %x, %w : (tensor<2x32768xf32>, tensor<32768x8xf32>) -> tensor<2x8xf32>
  return %y : tensor<2x8xf32>
}

// -----

// CHECK-LABEL: strew_host.entry @dynamic
// CHECK:       arith.cmpi sgt, %{{.+}}, %c32768
// CHECK-NEXT:  scf.if
// CHECK:       strew_host.kernel
// CHECK:       } else {
// CHECK-NEXT:  strew_host.product
func.func @dynamic(%x: tensor<2x?xf32>, %w: tensor<?x8xf32>) -> tensor<2x8xf32> {
  %y = strew.matmul %x, %w : (tensor<2x?xf32>, tensor<?x8xf32>) -> tensor<2x8xf32>
  return %y : tensor<2x8xf32>
}
