// RUN: strew-opt %s --split-input-file --verify-diagnostics | strew-opt --split-input-file | FileCheck %s

// CHECK: strew.scatter add "pc,p->*c" %arg0 at %arg1 into %arg2 : (tensor<?x8xbf16>, tensor<?xi64>, tensor<9x8xf32>) -> tensor<9x8xf32>
// CHECK: strew.scatter set "pc,p->*c" %arg0 at %arg1 into %0 drop : {{.*}} by {
// CHECK:   strew.update %{{.*}} : f32
func.func @scatter(%rows: tensor<?x8xbf16>, %ids: tensor<?xi64>, %table: tensor<9x8xf32>) -> tensor<9x8xf32> {
  %sums = strew.scatter add "pc,p->*c" %rows at %ids into %table
      : (tensor<?x8xbf16>, tensor<?xi64>, tensor<9x8xf32>) -> tensor<9x8xf32>
  %new = strew.scatter set "pc,p->*c" %rows at %ids into %sums drop
      : (tensor<?x8xbf16>, tensor<?xi64>, tensor<9x8xf32>) -> tensor<9x8xf32> by {
  ^bb0(%given: bf16, %old: f32):
    %negated = arith.negf %old : f32
    strew.update %negated : f32
  }
  return %new : tensor<9x8xf32>
}

// CHECK: strew.random %arg0 sizes(%arg1) : tensor<?x8xi32>
// CHECK: strew.random %arg0 : tensor<4xi8>
func.func @random(%key: i64, %n: index) -> (tensor<?x8xi32>, tensor<4xi8>) {
  %bits = strew.random %key sizes(%n) : tensor<?x8xi32>
  %bytes = strew.random %key : tensor<4xi8>
  return %bits, %bytes : tensor<?x8xi32>, tensor<4xi8>
}

// CHECK: strew.grouped_matmul %arg0, %arg1 ends %arg2 : (
// CHECK: strew.grouped_matmul_grad %arg0, %0 ends %arg2 starts %arg3 : (
func.func @grouped(%x: tensor<?x4xf16>, %w: tensor<3x4x2xf16>, %ends: tensor<3xi32>, %starts: tensor<3xi32>) -> tensor<3x4x2xf32> {
  %y = strew.grouped_matmul %x, %w ends %ends : (tensor<?x4xf16>, tensor<3x4x2xf16>, tensor<3xi32>) -> tensor<?x2xf16>
  %dw = strew.grouped_matmul_grad %x, %y ends %ends starts %starts
      : (tensor<?x4xf16>, tensor<?x2xf16>, tensor<3xi32>, tensor<3xi32>) -> tensor<3x4x2xf32>
  return %dw : tensor<3x4x2xf32>
}

// -----

func.func @bad_scatters(%x: tensor<4xf32>, %ids: tensor<4xi32>, %table: tensor<9xf32>) {
  // expected-error@+1 {{needs subscripts such as "pc,p->*c", with no letter twice in one term}}
  %0 = strew.scatter add "p,*->p" %x at %ids into %table : (tensor<4xf32>, tensor<4xi32>, tensor<9xf32>) -> tensor<9xf32>
  return
}

// -----

func.func @no_star(%x: tensor<4xf32>, %ids: tensor<4xi32>, %table: tensor<9xf32>) {
  // expected-error@+1 {{needs a '*' after '->' for each tensor of indices}}
  %0 = strew.scatter add "p,p->q" %x at %ids into %table : (tensor<4xf32>, tensor<4xi32>, tensor<9xf32>) -> tensor<9xf32>
  return
}

// -----

func.func @sizes(%x: tensor<4xf32>, %ids: tensor<5xi32>, %table: tensor<9xf32>) {
  // expected-error@+1 {{needs the size 4 in dimension 0 of 'tensor<5xi32>'}}
  %0 = strew.scatter add "p,p->*" %x at %ids into %table : (tensor<4xf32>, tensor<5xi32>, tensor<9xf32>) -> tensor<9xf32>
  return
}

// -----

func.func @narrow_table(%x: tensor<4xf64>, %ids: tensor<4xi32>, %table: tensor<9xf32>) {
  // expected-error@+1 {{cannot update elements of 'f32' by 'f64'}}
  %0 = strew.scatter max "p,p->*" %x at %ids into %table : (tensor<4xf64>, tensor<4xi32>, tensor<9xf32>) -> tensor<9xf32>
  return
}

// -----

func.func @reads_table(%x: tensor<4xf32>, %ids: tensor<4xi32>, %table: tensor<9xf32>) {
  // expected-error@+1 {{can use the tables' elements in its region only for set}}
  %0 = strew.scatter add "p,p->*" %x at %ids into %table : (tensor<4xf32>, tensor<4xi32>, tensor<9xf32>) -> tensor<9xf32> by {
  ^bb0(%given: f32, %old: f32):
    strew.update %old : f32
  }
  return
}

// -----

func.func @no_size(%key: i64) {
  // expected-error@+1 {{needs a size for each dynamic dimension of 'tensor<?xi32>'}}
  %0 = strew.random %key : tensor<?xi32>
  return
}

// -----

func.func @groups(%x: tensor<6x4xf32>, %w: tensor<3x4x2xf32>, %ends: tensor<2xi32>) {
  // expected-error@+1 {{needs the size 3 in dimension 0 of 'tensor<2xi32>'}}
  %0 = strew.grouped_matmul %x, %w ends %ends : (tensor<6x4xf32>, tensor<3x4x2xf32>, tensor<2xi32>) -> tensor<6x2xf32>
  return
}

// -----

func.func @factors(%x: tensor<6x4xf32>, %dy: tensor<6x2xf16>, %ends: tensor<2xi32>) {
  // expected-error@+1 {{needs factors with one type of number}}
  %0 = strew.grouped_matmul_grad %x, %dy ends %ends : (tensor<6x4xf32>, tensor<6x2xf16>, tensor<2xi32>) -> tensor<2x4x2xf32>
  return
}
