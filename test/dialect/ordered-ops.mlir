// RUN: strew-opt %s --split-input-file --verify-diagnostics > %t.mlir
// RUN: FileCheck %s < %t.mlir
// RUN: strew-opt %t.mlir --split-input-file --mlir-print-op-generic | strew-opt --split-input-file | FileCheck %s

// CHECK-LABEL: @forms
func.func @forms(%x: tensor<4x?xf32>, %i: tensor<4x?xi8>) {
  // CHECK: strew.scan logsumexp %arg0 dim 1 : tensor<4x?xf32>
  %0 = strew.scan logsumexp %x dim 1 : tensor<4x?xf32>
  // CHECK: strew.scan max %arg1 dim 0 reverse unsigned : tensor<4x?xi8>, tensor<4x?xi64>
  %1:2 = strew.scan max %i dim 0 unsigned reverse : tensor<4x?xi8>, tensor<4x?xi64>
  // CHECK: strew.sort %arg0, %arg1 dim 1 descending total : tensor<4x?xf32>, tensor<4x?xi8>
  %2:2 = strew.sort %x, %i dim 1 descending total : tensor<4x?xf32>, tensor<4x?xi8>
  // CHECK: strew.sort %arg1 dim 1 : tensor<4x?xi8> by {
  // CHECK: strew.precedes
  %3 = strew.sort %i dim 1 : tensor<4x?xi8> by {
  ^bb0(%a: i8, %b: i8):
    %less = arith.cmpi ult, %a, %b : i8
    strew.precedes %less
  }
  // CHECK: strew.top_k %arg0 dim 1 smallest : tensor<4x?xf32> -> tensor<4x5xf32>, tensor<4x5xi32>
  %4:2 = strew.top_k %x dim 1 smallest : tensor<4x?xf32> -> tensor<4x5xf32>, tensor<4x5xi32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{has no dimension -1 in 'tensor<4xf32>'}}
  %y = strew.scan sum %x dim -1 : tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<4xi32>) {
  // expected-error @below {{has no logsumexp of 'i32'}}
  %y = strew.scan logsumexp %x dim 0 : tensor<4xi32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{can give positions, or be unsigned, only for max and min}}
  %y:2 = strew.scan sum %x dim 0 : tensor<4xf32>, tensor<4xi32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{needs positions of the shape of}}
  %y:2 = strew.scan max %x dim 0 : tensor<4xf32>, tensor<3xi32>
  return
}

// -----

func.func @f(%x: tensor<4xcomplex<f32>>) {
  // expected-error @below {{cannot compare elements of 'complex<f32>'}}
  %y = strew.sort %x dim 0 : tensor<4xcomplex<f32>>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{can take only integers as unsigned}}
  %y = strew.sort %x dim 0 unsigned : tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<4xi32>) {
  // expected-error @below {{has a total order only for floats}}
  %y = strew.sort %x dim 0 total : tensor<4xi32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>, %i: tensor<?xi32>) {
  // expected-error @below {{needs operands of one shape}}
  %y:2 = strew.sort %x, %i dim 0 : tensor<4xf32>, tensor<?xi32>
  return
}

// -----

func.func @f(%x: tensor<4xi1>) {
  // expected-error @below {{needs a region that takes two elements of each operand}}
  %y = strew.sort %x dim 0 : tensor<4xi1> by {
  ^bb0(%a: i1):
    strew.precedes %a
  }
  return
}

// -----

func.func @f(%x: tensor<4xi1>) {
  // expected-error @below {{has a region, which alone decides the order}}
  %y = strew.sort %x dim 0 descending : tensor<4xi1> by {
  ^bb0(%a: i1, %b: i1):
    strew.precedes %a
  }
  return
}

// -----

func.func @f(%x: tensor<4xi1>) {
  // expected-error @below {{needs a region that computes only scalars}}
  %y = strew.sort %x dim 0 : tensor<4xi1> by {
  ^bb0(%a: i1, %b: i1):
    %t = tensor.from_elements %a : tensor<i1>
    strew.precedes %a
  }
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{cannot take 5 of 4 elements}}
  %y:2 = strew.top_k %x dim 0 : tensor<4xf32> -> tensor<5xf32>, tensor<5xi32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{but for a static size k in dimension 0}}
  %y:2 = strew.top_k %x dim 0 : tensor<4xf32> -> tensor<?xf32>, tensor<?xi32>
  return
}
