// RUN: strew-opt %s --split-input-file --verify-diagnostics | strew-opt --split-input-file | FileCheck %s

// CHECK-LABEL: @masked
// CHECK: strew.attention %arg0, %arg1, %arg2 scale 2.500000e-01 with (%arg3) at [#map] : (tensor<2x4x?x8xbf16>,
// CHECK-SAME: -> (tensor<2x4x?x3xbf16>, tensor<2x4x?xf32>) {
// CHECK: strew.score %{{.*}} : f32
func.func @masked(%q: tensor<2x4x?x8xbf16>, %k: tensor<2x5x8xbf16>, %v: tensor<2x?x3xbf16>,
                  %bias: tensor<5x1x4xf32>) -> tensor<2x4x?x3xbf16> {
  %y, %lse = strew.attention %q, %k, %v scale 0.25 with (%bias) at [affine_map<(h, g, i, j) -> (j, 0, g)>]
      : (tensor<2x4x?x8xbf16>, tensor<2x5x8xbf16>, tensor<2x?x3xbf16>, tensor<5x1x4xf32>)
      -> (tensor<2x4x?x3xbf16>, tensor<2x4x?xf32>) {
  ^bb0(%score: f32, %shift: f32):
    %sum = arith.addf %score, %shift : f32
    strew.score %sum : f32
  }
  return %y : tensor<2x4x?x3xbf16>
}

// -----

!x = tensor<4x8xf32>
func.func @values(%x: !x, %v: tensor<5x8xf32>) {
  // expected-error @below {{needs size 4 for dimension 0 of 'tensor<5x8xf32>'}}
  %y, %lse = strew.attention %x, %x, %v scale 1.0 : (!x, !x, tensor<5x8xf32>) -> (!x, tensor<4xf32>) {
  ^bb0(%score: f32):
    strew.score %score : f32
  }
  return
}

// -----

!x = tensor<8xf32>
func.func @vectors(%x: !x) {
  // expected-error @below {{needs keys of rank 2 or more}}
  %y, %lse = strew.attention %x, %x, %x scale 1.0 : (!x, !x, !x) -> (!x, tensor<f32>) {
  ^bb0(%score: f32):
    strew.score %score : f32
  }
  return
}

// -----

!x = tensor<4x8xf32>
func.func @map(%x: !x, %bias: tensor<7xf32>) {
  // expected-error @below {{needs maps from its 2 loops to distinct ones of them or to 0}}
  %y, %lse = strew.attention %x, %x, %x scale 1.0 with (%bias) at [affine_map<(i, j) -> (i + j)>]
      : (!x, !x, !x, tensor<7xf32>) -> (!x, tensor<4xf32>) {
  ^bb0(%score: f32, %shift: f32):
    strew.score %shift : f32
  }
  return
}

// -----

!x = tensor<4x8xbf16>
func.func @narrow(%x: !x) {
  // expected-error @below {{needs a region with the arguments ('f32')}}
  %y, %lse = strew.attention %x, %x, %x scale 1.0 : (!x, !x, !x) -> (!x, tensor<4xf32>) {
  ^bb0(%score: bf16):
    strew.score %score : bf16
  }
  return
}

// -----

!x = tensor<4x8xf32>
func.func @lookup(%x: !x, %table: tensor<f32>) {
  %y, %lse = strew.attention %x, %x, %x scale 1.0 : (!x, !x, !x) -> (!x, tensor<4xf32>) {
  ^bb0(%score: f32):
    // expected-error @below {{whose region only computes on scalars}}
    %other = tensor.extract %table[] : tensor<f32>
    strew.score %other : f32
  }
  return
}

// -----

// CHECK-LABEL: @gradient
// CHECK: strew.attention_grad %arg0, %arg0, %arg0 gave %arg0, %arg1 from %arg0 scale 5.000000e-01 with (%arg1, %arg1)
// CHECK: strew.score %{{.*}} times %{{.*}} : f32
!x = tensor<4x8xf32>
!row = tensor<4xf32>
func.func @gradient(%x: !x, %row: !row) -> !row {
  %dq, %dk, %dv, %dbias = strew.attention_grad %x, %x, %x gave %x, %row from %x scale 0.5
      with (%row, %row) at [affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i)>]
      : (!x, !x, !x, !x, !row, !x, !row, !row) -> (!x, !x, !x, !row) {
  ^bb0(%score: f32, %shift: f32, %kept: f32):
    %sum = arith.addf %score, %shift : f32
    strew.score %sum times %kept : f32
  }
  return %dbias : !row
}

// -----

!x = tensor<4x8xf32>
func.func @slope(%x: !x, %lse: tensor<4xf32>) {
  %grads:3 = strew.attention_grad %x, %x, %x gave %x, %lse from %x scale 1.0
      : (!x, !x, !x, !x, tensor<4xf32>, !x) -> (!x, !x, !x) {
  ^bb0(%score: f32):
    // expected-error @below {{cannot be differentiated}}
    %whole = math.floor %score : f32
    strew.score %whole : f32
  }
  return
}

// -----

!x = tensor<4x8xf32>
func.func @factor(%x: !x) {
  %y, %lse = strew.attention %x, %x, %x scale 1.0 : (!x, !x, !x) -> (!x, tensor<4xf32>) {
  ^bb0(%score: f32):
    // expected-error @below {{has a factor that depends on the score}}
    strew.score %score times %score : f32
  }
  return
}
