// RUN: strew-opt %s --split-input-file --verify-diagnostics --mlir-print-local-scope | FileCheck %s

// A sum of narrow floats stays narrow, so a partial sum can pass it. Longer formulas use f32.
// CHECK-LABEL: @narrow
// CHECK: affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, 0)>
// CHECK-NOT: arith.extf
// CHECK: arith.addf %{{.*}} : bf16
// CHECK: math.exp %{{.*}} : f32
// CHECK: arith.truncf
func.func @narrow(%x: tensor<4x8xbf16>, %y: tensor<4x1xbf16>) -> tensor<4x8xbf16> {
  %0 = "aten.add"(%x, %y) {args = ["%", "%", 1]} : (tensor<4x8xbf16>, tensor<4x1xbf16>) -> tensor<4x8xbf16>
  %1 = "aten.sigmoid"(%0) {args = ["%"]} : (tensor<4x8xbf16>) -> tensor<4x8xbf16>
  return %1 : tensor<4x8xbf16>
}

// CHECK-LABEL: @promotion
// CHECK: tensor.bitcast %arg0 : tensor<4xui8> to tensor<4xi8>
// CHECK: arith.extui %{{.*}} : i8 to i16
// CHECK: arith.extsi %{{.*}} : i8 to i16
// CHECK: arith.cmpi slt
func.func @promotion(%x: tensor<4xui8>, %y: tensor<4xi8>) -> tensor<4xi1> {
  %0 = "aten.lt"(%x, %y) {args = ["%", "%"], dtype = i16} : (tensor<4xui8>, tensor<4xi8>) -> tensor<4xi1>
  return %0 : tensor<4xi1>
}

// CHECK-LABEL: @clamp_keeps_nan
// CHECK-NOT: arith.maximumf
// CHECK: arith.minimumf
func.func @clamp_keeps_nan(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "aten.clamp"(%x) {args = ["%", unit, 1]} : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: @mean
// CHECK: tensor.empty(%arg1) : tensor<?xf32>
// CHECK: iterator_types = ["parallel", "reduction"]
// CHECK: arith.addf %{{.*}} : f32
// CHECK: arith.divf %{{.*}} : f32
// CHECK: arith.truncf
func.func @mean(%x: tensor<?x4xf16>, %rows: index) -> tensor<?xf16> {
  %0 = "aten.mean"(%x, %rows) {args = ["%", [-1]]} : (tensor<?x4xf16>, index) -> tensor<?xf16>
  return %0 : tensor<?xf16>
}

// CHECK-LABEL: @from_the_end
// CHECK: tensor.extract_slice %arg0[0, 5] [4, 2] [1, 2]
func.func @from_the_end(%x: tensor<4x8xf32>) -> tensor<4x2xf32> {
  %0 = "aten.slice"(%x) {args = ["%", -1, -3, unit, 2]} : (tensor<4x8xf32>) -> tensor<4x2xf32>
  return %0 : tensor<4x2xf32>
}

// An index that only counts is a loop, which ranks can divide.
// CHECK-LABEL: @own_rows
// CHECK: ins(%arg1 : tensor<4xi64>)
// CHECK-NEXT: ^bb0
// CHECK-NEXT: %[[ROW:.*]] = linalg.index 0
// CHECK: tensor.extract %arg0[%[[ROW]], %
func.func @own_rows(%x: tensor<4x8xf32>, %columns: tensor<4xi64>) -> tensor<4xf32> {
  %0 = "aten.arange"() {args = [4]} : () -> tensor<4xi64>
  %1 = "aten.index"(%x, %0, %columns) {args = ["%", ["%", "%"]]}
      : (tensor<4x8xf32>, tensor<4xi64>, tensor<4xi64>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

// CHECK-LABEL: @scatter
// CHECK: affine_map<(d0, d1, d2) -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d0, d1)>
// CHECK: strew.checked_index
// CHECK: arith.select
func.func @scatter(%x: tensor<4x8xf32>, %at: tensor<4x2xi64>) -> tensor<4x8xf32> {
  %0 = "aten.scatter"(%x, %at) {args = ["%", -1, "%", 1.0]} : (tensor<4x8xf32>, tensor<4x2xi64>) -> tensor<4x8xf32>
  return %0 : tensor<4x8xf32>
}

// CHECK-LABEL: @convolution
// CHECK: tensor.pad %arg0 low[0, 0, 1] high[0, 0, 1]
// CHECK: affine_map<(d0, d1, d2, d3, d4) -> (d0, d3, d2 * 2 + d4)>
func.func @convolution(%x: tensor<2x3x8xf32>, %w: tensor<5x3x3xf32>) -> tensor<2x5x4xf32> {
  %0 = "aten.convolution"(%x, %w) {args = ["%", "%", unit, [2], [1], [1], false, [0], 1]}
      : (tensor<2x3x8xf32>, tensor<5x3x3xf32>) -> tensor<2x5x4xf32>
  return %0 : tensor<2x5x4xf32>
}

// CHECK-LABEL: @ordered
// CHECK: strew.scan sum %{{.*}} dim 1 : tensor<4x8xi64>
// CHECK: strew.top_k %{{.*}} dim 1 smallest
func.func @ordered(%x: tensor<4x8xi1>) -> tensor<4x2xi64> {
  %0 = "aten.cumsum"(%x) {args = ["%", -1]} : (tensor<4x8xi1>) -> tensor<4x8xi64>
  %1, %2 = "aten.topk"(%0) {args = ["%", 2, -1, false]} : (tensor<4x8xi64>) -> (tensor<4x2xi64>, tensor<4x2xi64>)
  return %2 : tensor<4x2xi64>
}

// -----

func.func @other_type(%x: tensor<4xf32>) {
  // expected-error @+1 {{gives 'tensor<6xf32>', but the graph says 'tensor<5xf32>'}}
  %0 = "aten.constant_pad_nd"(%x) {args = ["%", [1, 1], 0]} : (tensor<4xf32>) -> tensor<5xf32>
  return
}

// -----

func.func @no_such_dimension(%x: tensor<4xf32>) {
  // expected-error @+1 {{has arguments or results that do not fit together}}
  %0 = "aten.sum"(%x) {args = ["%", [1]]} : (tensor<4xf32>) -> tensor<f32>
  return
}

// -----

func.func @no_broadcast(%x: tensor<4xf32>) {
  // expected-error @+1 {{has arguments or results that do not fit together}}
  %0 = "aten.neg"(%x) {args = ["%"]} : (tensor<4xf32>) -> tensor<5xf32>
  return
}

// -----

func.func @unknown(%x: tensor<4xf32>) {
  // expected-error @+1 {{cannot import 'aten.erfinv'}}
  %0 = "aten.erfinv"(%x) {args = ["%"]} : (tensor<4xf32>) -> tensor<4xf32>
  return
}
