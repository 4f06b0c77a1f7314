// RUN: strew-opt %s --strew-check-bounds | FileCheck %s --implicit-check-not=cf.assert --implicit-check-not=checked_index
// RUN: strew-opt %s --strew-check-bounds --strew-check-bounds | FileCheck %s --implicit-check-not=cf.assert --implicit-check-not=checked_index

// Two slices at one position share a check.
// CHECK-LABEL: @slices
// CHECK: %[[LAST:.*]] = arith.constant 12 : index
// CHECK: %[[FITS:.*]] = arith.cmpi ule, %arg2, %[[LAST]]
// CHECK: cf.assert %[[FITS]], "the slice of 'tensor.extract_slice' is out of range for dimension 0 of tensor<16xf32>"
func.func @slices(%x: tensor<16xf32>, %y: tensor<16xf32>, %at: index) -> tensor<16xf32> {
  %part = tensor.extract_slice %x[%at] [4] [1] : tensor<16xf32> to tensor<4xf32>
  %z = tensor.insert_slice %part into %y[%at] [4] [1] : tensor<4xf32> into tensor<16xf32>
  return %z : tensor<16xf32>
}

// As JAX does it, in a tensor.
// CHECK-LABEL: @clamped
func.func @clamped(%x: tensor<16xf32>, %p: tensor<i32>) -> tensor<4xf32> {
  %zero = arith.constant dense<0> : tensor<i32>
  %twelve = arith.constant dense<12> : tensor<i32>
  %empty = tensor.empty() : tensor<i32>
  %low = linalg.max ins(%p, %zero : tensor<i32>, tensor<i32>) outs(%empty : tensor<i32>) -> tensor<i32>
  %high = linalg.min ins(%low, %twelve : tensor<i32>, tensor<i32>) outs(%empty : tensor<i32>) -> tensor<i32>
  %word = tensor.extract %high[] : tensor<i32>
  %at = arith.index_cast %word : i32 to index
  %part = tensor.extract_slice %x[%at] [4] [1] : tensor<16xf32> to tensor<4xf32>
  return %part : tensor<4xf32>
}

// CHECK-LABEL: @tiles
func.func @tiles(%x: tensor<16x?xf32>, %tile: tensor<4x?xf32>) -> tensor<4x?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %c16 = arith.constant 16 : index
  %n = tensor.dim %x, %c1 : tensor<16x?xf32>
  %last = scf.for %i = %c0 to %c16 step %c4 iter_args(%old = %tile) -> tensor<4x?xf32> {
    %part = tensor.extract_slice %x[%i, 0] [4, %n] [1, 1] : tensor<16x?xf32> to tensor<4x?xf32>
    scf.yield %part : tensor<4x?xf32>
  }
  return %last : tensor<4x?xf32>
}

// The program's own assertion is enough.
// CHECK-LABEL: @asserted
// CHECK: cf.assert %{{.*}}, "mine"
func.func @asserted(%x: tensor<16xf32>, %at: index) -> f32 {
  %c16 = arith.constant 16 : index
  %fits = arith.cmpi ult, %at, %c16 : index
  cf.assert %fits, "mine"
  %element = tensor.extract %x[%at] : tensor<16xf32>
  return %element : f32
}

#row = affine_map<(i, j) -> (i)>
#all = affine_map<(i, j) -> (i, j)>

// The column follows a loop, so it is checked before the op.
// CHECK-LABEL: @lookup
// CHECK: cf.assert %{{.*}}, "an index of 'tensor.extract' is out of range for dimension 1 of tensor<100x?xf32>"
// CHECK: linalg.generic
// CHECK: %[[ROW:.*]] = strew.checked_index %{{.*}}, %c100{{.*}}, "an index of 'tensor.extract' is out of range for dimension 0
// CHECK: tensor.extract %arg0[%[[ROW]], %
func.func @lookup(%table: tensor<100x?xf32>, %ids: tensor<8xindex>) -> tensor<8x4xf32> {
  %empty = tensor.empty() : tensor<8x4xf32>
  %rows = linalg.generic {indexing_maps = [#row, #all], iterator_types = ["parallel", "parallel"]}
      ins(%ids : tensor<8xindex>) outs(%empty : tensor<8x4xf32>) {
  ^bb0(%id: index, %out: f32):
    %j = linalg.index 1 : index
    %element = tensor.extract %table[%id, %j] : tensor<100x?xf32>
    linalg.yield %element : f32
  } -> tensor<8x4xf32>
  return %rows : tensor<8x4xf32>
}

// CHECK-LABEL: @convolutions
// CHECK: linalg.conv_1d
// CHECK: cf.assert %{{.*}}, "the sizes of the operands of 'linalg.conv_1d' do not agree
// CHECK: linalg.conv_1d
func.func @convolutions(%x: tensor<10xf32>, %k: tensor<3xf32>, %o: tensor<8xf32>, %p: tensor<?xf32>)
    -> tensor<?xf32> {
  %y = linalg.conv_1d ins(%x, %k : tensor<10xf32>, tensor<3xf32>) outs(%o : tensor<8xf32>) -> tensor<8xf32>
  %z = linalg.conv_1d ins(%y, %k : tensor<8xf32>, tensor<3xf32>) outs(%p : tensor<?xf32>) -> tensor<?xf32>
  return %z : tensor<?xf32>
}

// CHECK-LABEL: @gather
// CHECK: strew.checked_index %{{.*}}, "an index of 'tensor.gather' is out of range for tensor<9x4xf32>"
// CHECK: = tensor.gather
func.func @gather(%x: tensor<9x4xf32>, %at: tensor<3x1xi32>) -> tensor<3x4xf32> {
  %y = tensor.gather %x[%at] gather_dims([0]) : (tensor<9x4xf32>, tensor<3x1xi32>) -> tensor<3x4xf32>
  return %y : tensor<3x4xf32>
}

// CHECK-LABEL: @sizes
// CHECK: cf.assert %{{.*}}, "a size of tensor<?x2xf32> is out of range
func.func @sizes(%x: tensor<?xf32>, %n: index) -> (tensor<?xf32>, tensor<?x2xf32>) {
  %c0 = arith.constant 0 : index
  %m = tensor.dim %x, %c0 : tensor<?xf32>
  %like = tensor.empty(%m) : tensor<?xf32>
  %given = tensor.empty(%n) : tensor<?x2xf32>
  return %like, %given : tensor<?xf32>, tensor<?x2xf32>
}
