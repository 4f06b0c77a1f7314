// RUN: strew-opt %s --split-input-file --strew-spmd --strew-to-host --strew-group-rows | FileCheck %s

// CHECK-LABEL: strew_host.entry @rows
// CHECK: strew_host.kernel rows 1 {
// CHECK-COUNT-2: strew_host.local : f32
// CHECK-COUNT-4: strew_host.stage
// CHECK-NOT: strew_host.kernel
func.func @rows(%x: tensor<8x32xf32>) -> tensor<8x32xf32> {
  %e = tensor.empty() : tensor<8x32xf32>
  %y = linalg.softmax dimension(1) ins(%x : tensor<8x32xf32>) outs(%e : tensor<8x32xf32>) -> tensor<8x32xf32>
  return %y : tensor<8x32xf32>
}

// -----

// Each row needs the sums of all rows.
// CHECK-LABEL: strew_host.entry @across_rows
// CHECK-COUNT-2: strew_host.kernel rows 0 {
func.func @across_rows(%x: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %z = arith.constant dense<0.0> : tensor<8xf32>
  %sum = linalg.reduce { arith.addf } ins(%x : tensor<8x8xf32>) outs(%z : tensor<8xf32>) dimensions = [1]
  %all = linalg.broadcast ins(%sum : tensor<8xf32>) outs(%x : tensor<8x8xf32>) dimensions = [0]
  %y = arith.divf %x, %all : tensor<8x8xf32>
  return %y : tensor<8x8xf32>
}

// -----

// An optimizer reads the gradient once.
// CHECK-LABEL: strew_host.entry @update
// CHECK: strew_host.stage ins({{[^,]*, [^,]*, [^,]*}} : {{.*}}) outs({{[^,]*, [^,]*}} :
// CHECK-NOT: strew_host.stage
!t = tensor<8x8xf32>
func.func @update(%weight: !t, %mean: !t, %gradient: !t) -> (!t, !t) {
  %new_mean = arith.addf %mean, %gradient : !t
  %new_weight = arith.subf %weight, %new_mean : !t
  return %new_weight, %new_mean : !t, !t
}

// -----

// The second kernel needs other elements than the first has written.
// CHECK-LABEL: strew_host.entry @transposed
// CHECK-COUNT-2: strew_host.stage
!t = tensor<8x8xf32>
func.func @transposed(%x: !t, %y: !t) -> (!t, !t) {
  %sum = arith.addf %x, %y : !t
  %turned = linalg.transpose ins(%sum : !t) outs(%x : !t) permutation = [1, 0]
  %product = arith.mulf %turned, %x : !t
  return %sum, %product : !t, !t
}
