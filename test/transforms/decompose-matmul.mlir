// RUN: strew-opt %s --strew-decompose-matmul | FileCheck %s --implicit-check-not=strew.matmul

// CHECK-LABEL: @dot(
// CHECK-NEXT: strew.einsum "a,a->"
func.func @dot(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<f32> {
  %y = strew.matmul %a, %b : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
  return %y : tensor<f32>
}

// CHECK-LABEL: @vector_matrix(
// CHECK-NEXT: strew.einsum "b,ba->a"
func.func @vector_matrix(%a: tensor<4xf32>, %b: tensor<4x5xf32>) -> tensor<5xf32> {
  %y = strew.matmul %a, %b : (tensor<4xf32>, tensor<4x5xf32>) -> tensor<5xf32>
  return %y : tensor<5xf32>
}

// CHECK-LABEL: @matrix_vector(
// CHECK-NEXT: strew.einsum "ab,b->a"
func.func @matrix_vector(%a: tensor<3x4xf32>, %b: tensor<4xf32>) -> tensor<3xf32> {
  %y = strew.matmul %a, %b : (tensor<3x4xf32>, tensor<4xf32>) -> tensor<3xf32>
  return %y : tensor<3xf32>
}

// CHECK-LABEL: @matrices(
// CHECK-NEXT: strew.einsum "ac,cb->ab"
func.func @matrices(%a: tensor<3x4xf32>, %b: tensor<4x5xf32>) -> tensor<3x5xf32> {
  %y = strew.matmul %a, %b : (tensor<3x4xf32>, tensor<4x5xf32>) -> tensor<3x5xf32>
  return %y : tensor<3x5xf32>
}

// CHECK-LABEL: @vector_batch(
// CHECK-NEXT: strew.einsum "c,acb->ab"
func.func @vector_batch(%a: tensor<4xf32>, %b: tensor<2x4x5xf32>) -> tensor<2x5xf32> {
  %y = strew.matmul %a, %b : (tensor<4xf32>, tensor<2x4x5xf32>) -> tensor<2x5xf32>
  return %y : tensor<2x5xf32>
}

// CHECK-LABEL: @batch_vector(
// CHECK-NEXT: strew.einsum "abc,c->ab"
func.func @batch_vector(%a: tensor<2x3x4xf32>, %b: tensor<4xf32>) -> tensor<2x3xf32> {
  %y = strew.matmul %a, %b : (tensor<2x3x4xf32>, tensor<4xf32>) -> tensor<2x3xf32>
  return %y : tensor<2x3xf32>
}

// CHECK-LABEL: @batch_matrix(
// CHECK-NEXT: strew.einsum "abd,dc->abc"
func.func @batch_matrix(%a: tensor<2x3x4xf32>, %b: tensor<4x5xf32>) -> tensor<2x3x5xf32> {
  %y = strew.matmul %a, %b : (tensor<2x3x4xf32>, tensor<4x5xf32>) -> tensor<2x3x5xf32>
  return %y : tensor<2x3x5xf32>
}

// CHECK-LABEL: @matrix_batch(
// CHECK-NEXT: strew.einsum "bd,adc->abc"
func.func @matrix_batch(%a: tensor<3x4xf32>, %b: tensor<2x4x5xf32>) -> tensor<2x3x5xf32> {
  %y = strew.matmul %a, %b : (tensor<3x4xf32>, tensor<2x4x5xf32>) -> tensor<2x3x5xf32>
  return %y : tensor<2x3x5xf32>
}

// CHECK-LABEL: @batches(
// CHECK-NEXT: strew.einsum "abd,adc->abc"
func.func @batches(%a: tensor<2x3x4xf32>, %b: tensor<2x4x5xf32>) -> tensor<2x3x5xf32> {
  %y = strew.matmul %a, %b : (tensor<2x3x4xf32>, tensor<2x4x5xf32>) -> tensor<2x3x5xf32>
  return %y : tensor<2x3x5xf32>
}

// CHECK-LABEL: @both_broadcast(
// CHECK-NEXT: strew.view %arg0 : (tensor<2x1x3x4xf32>) -> tensor<2x3x4xf32>
// CHECK-NEXT: strew.view %arg1 : (tensor<1x6x4x5xf32>) -> tensor<6x4x5xf32>
// CHECK-NEXT: strew.einsum "ace,bed->abcd"
func.func @both_broadcast(%a: tensor<2x1x3x4xf32>, %b: tensor<1x6x4x5xf32>) -> tensor<2x6x3x5xf32> {
  %y = strew.matmul %a, %b : (tensor<2x1x3x4xf32>, tensor<1x6x4x5xf32>) -> tensor<2x6x3x5xf32>
  return %y : tensor<2x6x3x5xf32>
}

// CHECK-LABEL: @unequal_ranks(
// CHECK-NEXT: strew.einsum "bce,abed->abcd"
func.func @unequal_ranks(%a: tensor<6x3x4xf32>, %b: tensor<2x6x4x5xf32>) -> tensor<2x6x3x5xf32> {
  %y = strew.matmul %a, %b : (tensor<6x3x4xf32>, tensor<2x6x4x5xf32>) -> tensor<2x6x3x5xf32>
  return %y : tensor<2x6x3x5xf32>
}

// CHECK-LABEL: @unit_batches(
// CHECK-NEXT: strew.einsum "abd,adc->abc"
func.func @unit_batches(%a: tensor<1x3x4xf32>, %b: tensor<1x4x5xf32>) -> tensor<1x3x5xf32> {
  %y = strew.matmul %a, %b : (tensor<1x3x4xf32>, tensor<1x4x5xf32>) -> tensor<1x3x5xf32>
  return %y : tensor<1x3x5xf32>
}

// CHECK-LABEL: @dynamic(
// CHECK: strew.view %arg1 : (tensor<1x4x5xf32>) -> tensor<4x5xf32>
// CHECK-NEXT: strew.einsum "abd,dc->abc"
func.func @dynamic(%a: tensor<?x?x4xf32>, %b: tensor<1x4x5xf32>) -> tensor<?x?x5xf32> {
  %y = strew.matmul %a, %b : (tensor<?x?x4xf32>, tensor<1x4x5xf32>) -> tensor<?x?x5xf32>
  return %y : tensor<?x?x5xf32>
}
