// RUN: strew-opt %s --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @saturates
// CHECK:       %[[X:.*]] = arith.extf %{{.*}} : f16 to f32
// CHECK:       %[[CAST:.*]] = arith.fptosi %[[X]] : f32 to i8
// CHECK:       %[[END:.*]] = arith.constant 1.280000e+02
// CHECK:       %[[ABOVE:.*]] = arith.cmpf oge, %[[X]], %[[END]]
// CHECK:       arith.select %[[ABOVE]], %c127_i8, %[[CAST]]
// CHECK:       arith.cmpf ole
// CHECK:       arith.select %{{.*}}, %c-128_i8
// CHECK:       arith.cmpf uno
// CHECK:       arith.select %{{.*}}, %c0_i8
func.func @saturates(%x: tensor<?xf16>) -> tensor<?xi8> {
  %y = "stablehlo.convert"(%x) : (tensor<?xf16>) -> tensor<?xi8>
  return %y : tensor<?xi8>
}

// -----

// CHECK-LABEL: @signs
// CHECK:       iterator_types = ["parallel", "parallel", "reduction"]
// CHECK:       arith.extui %{{.*}} : i8 to i32
// CHECK-NEXT:  arith.extsi %{{.*}} : i8 to i32
// CHECK-NEXT:  arith.muli
func.func @signs(%x: tensor<2x3xui8>, %w: tensor<3x4xi8>) -> tensor<2x4xi32> {
  %y = "stablehlo.dot_general"(%x, %w) <{dot_dimension_numbers = #stablehlo.dot<
      lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]>}>
      : (tensor<2x3xui8>, tensor<3x4xi8>) -> tensor<2x4xi32>
  return %y : tensor<2x4xi32>
}

// -----

// The groups are loop d0.
// CHECK:       affine_map<(d0, d1, d2, d3, d4, d5) -> (d1, d2 * 2 + d4 * 3, d0, d5)>
// CHECK-LABEL: @grouped
// CHECK:       strew.view %arg0 : (tensor<1x9x4xf32>) -> tensor<1x9x2x2xf32>
// CHECK:       tensor.pad %{{.*}} low[0, 1, 0, 0] high[0, 0, 0, 0]
// CHECK:       tensor.extract_slice %{{.*}}[0, 0, 0, 0] [1, 8, 2, 2]
// CHECK:       strew.view %{{.*}} : (tensor<1x3x2x3xf32>) -> tensor<1x3x6xf32>
func.func @grouped(%x: tensor<1x9x4xf32>, %w: tensor<2x2x6xf32>) -> tensor<1x3x6xf32> {
  %y = "stablehlo.convolution"(%x, %w) <{feature_group_count = 2, batch_group_count = 1,
      dimension_numbers = #stablehlo.conv<[b, 0, f]x[0, i, o]->[b, 0, f]>,
      padding = dense<[[1, -2]]> : tensor<1x2xi64>, rhs_dilation = array<i64: 3>,
      window_strides = array<i64: 2>}>
      : (tensor<1x9x4xf32>, tensor<2x2x6xf32>) -> tensor<1x3x6xf32>
  return %y : tensor<1x3x6xf32>
}

// -----

func.func private @add(%x: tensor<f32>, %y: tensor<f32>) -> tensor<f32> {
  %sum = linalg.map { arith.addf } ins(%x, %y : tensor<f32>, tensor<f32>) outs(%x : tensor<f32>)
  return %sum : tensor<f32>
}

// CHECK-LABEL: @nothing_to_reduce
// CHECK:       iterator_types = ["parallel"]
// CHECK-NEXT:  ^bb0
// CHECK-NEXT:  arith.addf %out, %in
func.func @nothing_to_reduce(%x: tensor<4xf32>, %start: tensor<f32>) -> tensor<4xf32> {
  %y = "stablehlo.reduce"(%x, %start) <{dimensions = array<i64>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %sum = func.call @add(%a, %b) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    "stablehlo.return"(%sum) : (tensor<f32>) -> ()
  }) : (tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// The same windows are no scan if they start from anything but 0.
// CHECK-LABEL: @scans
// CHECK:       strew.scan sum %arg0 dim 1 reverse : tensor<2x8xf32>
// CHECK:       tensor.pad %arg0 low[0, 0] high[0, 7]
// CHECK:       iterator_types = ["parallel", "parallel", "reduction"]
func.func @scans(%x: tensor<2x8xf32>, %any: tensor<f32>) -> (tensor<2x8xf32>, tensor<2x8xf32>) {
  %zero = arith.constant dense<0.0> : tensor<f32>
  %y = "stablehlo.reduce_window"(%x, %zero) <{window_dimensions = array<i64: 1, 8>,
      padding = dense<[[0, 0], [0, 7]]> : tensor<2x2xi64>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %sum = func.call @add(%a, %b) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    "stablehlo.return"(%sum) : (tensor<f32>) -> ()
  }) : (tensor<2x8xf32>, tensor<f32>) -> tensor<2x8xf32>
  %z = "stablehlo.reduce_window"(%x, %any) <{window_dimensions = array<i64: 1, 8>,
      padding = dense<[[0, 0], [0, 7]]> : tensor<2x2xi64>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %sum = func.call @add(%a, %b) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    "stablehlo.return"(%sum) : (tensor<f32>) -> ()
  }) : (tensor<2x8xf32>, tensor<f32>) -> tensor<2x8xf32>
  return %y, %z : tensor<2x8xf32>, tensor<2x8xf32>
}

// CHECK-LABEL: @pool_gradient
// CHECK:       %[[CHOSEN:.*]]:2 = linalg.generic {{.*}} outs(%{{.*}} : tensor<4xf32>, tensor<4xi32>)
// CHECK:       arith.cmpf oge, %out, %in
// CHECK:       tensor.pad %[[CHOSEN]]#1 low[1] high[1]
// CHECK:       linalg.generic {{.*}} outs(%{{.*}} : tensor<5x2xf32>)
// CHECK:       strew.view %{{.*}} : (tensor<5x2xf32>) -> tensor<10xf32>
// CHECK:       tensor.extract_slice %{{.*}}[0] [9] [1]
func.func @pool_gradient(%x: tensor<9xf32>, %g: tensor<4xf32>, %zero: tensor<f32>)
    -> tensor<9xf32> {
  %y = "stablehlo.select_and_scatter"(%x, %g, %zero)
      <{window_dimensions = array<i64: 3>, window_strides = array<i64: 2>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %first = tensor.extract %a[] : tensor<f32>
    %second = tensor.extract %b[] : tensor<f32>
    %stays = arith.cmpf oge, %first, %second : f32
    %answer = tensor.from_elements %stays : tensor<i1>
    "stablehlo.return"(%answer) : (tensor<i1>) -> ()
  }, {
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %sum = func.call @add(%a, %b) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    "stablehlo.return"(%sum) : (tensor<f32>) -> ()
  }) : (tensor<9xf32>, tensor<4xf32>, tensor<f32>) -> tensor<9xf32>
  return %y : tensor<9xf32>
}

// -----

// CHECK-NOT:   @is_less
// CHECK-LABEL: @best
// CHECK:       strew.top_k %arg0 dim 1 total : tensor<4x8xf32> -> tensor<4x2xf32>, tensor<4x2xi32>
// CHECK:       strew.top_k %arg0 dim 0 smallest : tensor<4x8xf32> -> tensor<3x8xf32>
"func.func"() <{sym_name = "is_less",
    function_type = (tensor<f32>, tensor<f32>, tensor<i32>, tensor<i32>) -> tensor<i1>}> ({
^bb0(%a: tensor<f32>, %b: tensor<f32>, %i: tensor<i32>, %j: tensor<i32>):
  %first = tensor.extract %a[] : tensor<f32>
  %second = tensor.extract %b[] : tensor<f32>
  %less = arith.cmpf olt, %first, %second : f32
  %answer = tensor.from_elements %less : tensor<i1>
  "stablehlo.return"(%answer) : (tensor<i1>) -> ()
}) : () -> ()
func.func @best(%x: tensor<4x8xf32>, %worst: tensor<f32>, %none: tensor<i32>)
    -> (tensor<4x2xi32>, tensor<3x8xi32>) {
  %y:2 = "chlo.top_k"(%x) <{k = 2}> : (tensor<4x8xf32>) -> (tensor<4x2xf32>, tensor<4x2xi32>)
  %empty = tensor.empty() : tensor<4x8xi32>
  %iota = linalg.map outs(%empty : tensor<4x8xi32>) () {
    %row = linalg.index 0 : index
    %number = arith.index_cast %row : index to i32
    linalg.yield %number : i32
  }
  %z:2 = "stablehlo.custom_call"(%x, %iota, %worst, %none) <{call_target_name = "ApproxTopK",
      called_computations = [@is_less]}> {mhlo.backend_config = {reduction_dim = 0, top_k = 3}}
      : (tensor<4x8xf32>, tensor<4x8xi32>, tensor<f32>, tensor<i32>)
      -> (tensor<3x8xf32>, tensor<3x8xi32>)
  return %y#1, %z#1 : tensor<4x2xi32>, tensor<3x8xi32>
}

// -----

// Whatever %j is, a slice that spans the columns starts at the first.
// CHECK-LABEL: @rows
// CHECK:       %[[ROW:.*]] = arith.minsi %{{.*}}, %c7
// CHECK:       tensor.extract_slice %arg0[%[[ROW]], 0] [1, 16] [1, 1]
// CHECK:       tensor.insert_slice %{{.*}} into %arg0[7, 0] [1, 16] [1, 1]
// CHECK:       %[[COLUMN:.*]] = linalg.index 1
// CHECK:       arith.index_castui
// CHECK:       %[[AT:.*]] = arith.minui
// CHECK:       tensor.extract %{{.*}}[%[[AT]], %[[COLUMN]]]
func.func @rows(%x: tensor<8x16xf32>, %j: tensor<i32>, %ids: tensor<3x2xui8>) -> tensor<3x16xf32> {
  %far = arith.constant dense<99> : tensor<i32>
  %row = "stablehlo.dynamic_slice"(%x, %j, %j) <{slice_sizes = array<i64: 1, 16>}>
      : (tensor<8x16xf32>, tensor<i32>, tensor<i32>) -> tensor<1x16xf32>
  %y = "stablehlo.dynamic_update_slice"(%x, %row, %far, %j)
      : (tensor<8x16xf32>, tensor<1x16xf32>, tensor<i32>, tensor<i32>) -> tensor<8x16xf32>
  %z = "stablehlo.gather"(%y, %ids) <{slice_sizes = array<i64: 1, 16>,
      dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0],
                                            start_index_map = [0, 1], index_vector_dim = 1>}>
      : (tensor<8x16xf32>, tensor<3x2xui8>) -> tensor<3x16xf32>
  return %z : tensor<3x16xf32>
}

// -----

// Three products with matrices of 16 x 16, and none of 4096 x 4096.
// CHECK-LABEL:   @fourier
// CHECK-COUNT-3: "reduction"]} ins(%{{.*}}, tensor<16x16xcomplex<f32>>)
// CHECK-NOT:     "reduction"
func.func @fourier(%x: tensor<4096xf32>) -> tensor<2049xcomplex<f32>> {
  %y = "stablehlo.fft"(%x) <{fft_length = array<i64: 4096>, fft_type = #stablehlo<fft_type RFFT>}>
      : (tensor<4096xf32>) -> tensor<2049xcomplex<f32>>
  return %y : tensor<2049xcomplex<f32>>
}

// -----

// The transpose of a lower triangle is solved from its last row up.
// CHECK-LABEL: @eliminates
// CHECK:       scf.for
// CHECK:       math.sqrt
// CHECK:       scf.for %[[STEP:.*]] = %c0
// CHECK:       arith.subi %c3{{.*}}, %[[STEP]]
func.func @eliminates(%a: tensor<4x4xf32>, %b: tensor<4x2xf32>) -> tensor<4x2xf32> {
  %l = "stablehlo.cholesky"(%a) <{lower = true}> : (tensor<4x4xf32>) -> tensor<4x4xf32>
  %x = "stablehlo.triangular_solve"(%l, %b) <{left_side = true, lower = true,
      transpose_a = #stablehlo<transpose TRANSPOSE>, unit_diagonal = false}>
      : (tensor<4x4xf32>, tensor<4x2xf32>) -> tensor<4x2xf32>
  return %x : tensor<4x2xf32>
}

// -----

func.func @no_such_dimension(%x: tensor<2x2xi8>) -> tensor<2x2xi8> {
  // expected-error @+1 {{do not fit together}}
  %y = "stablehlo.dot_general"(%x, %x) <{dot_dimension_numbers = #stablehlo.dot<
      lhs_contracting_dimensions = [2], rhs_contracting_dimensions = [0]>}>
      : (tensor<2x2xi8>, tensor<2x2xi8>) -> tensor<2x2xi8>
  return %y : tensor<2x2xi8>
}

// -----

func.func @too_few_windows(%x: tensor<1x4x1xf32>, %w: tensor<2x1x1xf32>) -> tensor<1x4x1xf32> {
  // expected-error @+1 {{do not fit together}}
  %y = "stablehlo.convolution"(%x, %w)
      <{dimension_numbers = #stablehlo.conv<[b, 0, f]x[0, i, o]->[b, 0, f]>}>
      : (tensor<1x4x1xf32>, tensor<2x1x1xf32>) -> tensor<1x4x1xf32>
  return %y : tensor<1x4x1xf32>
}

// -----

func.func @slice_too_long(%x: tensor<4xf32>, %i: tensor<i32>) -> tensor<5xf32> {
  // expected-error @+1 {{do not fit together}}
  %y = "stablehlo.dynamic_slice"(%x, %i) : (tensor<4xf32>, tensor<i32>) -> tensor<5xf32>
  return %y : tensor<5xf32>
}

// -----

func.func @names_its_target(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{cannot import 'stablehlo.custom_call' of @mine}}
  %y = "stablehlo.custom_call"(%x) <{call_target_name = "mine"}> : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// The first component counts the rows, so only the second is read.
// CHECK-LABEL: @counted_rows
// CHECK:       linalg.generic {{.*}} ins(%{{[^,]*}} : tensor<4x2xi32>)
// CHECK:       %[[ROW:.*]] = linalg.index 0
// CHECK:       tensor.extract %{{.*}}[%[[ROW]], %{{.*}}]
// CHECK:       linalg.generic {{.*}} iterator_types = ["parallel", "parallel"]
// CHECK-SAME:  ins(%{{[^,]*}}, %{{[^,]*}} : tensor<4x2xi32>, tensor<4xf32>)
func.func @counted_rows(%x: tensor<4x6xf32>, %labels: tensor<4x1xi32>) -> tensor<4x6xf32> {
  %rows = arith.constant dense<[[0], [1], [2], [3]]> : tensor<4x1xi32>
  %at = tensor.concat dim(1) %rows, %labels : (tensor<4x1xi32>, tensor<4x1xi32>) -> tensor<4x2xi32>
  %picked = "stablehlo.gather"(%x, %at) <{
    dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [0, 1], start_index_map = [0, 1], index_vector_dim = 1>,
    slice_sizes = array<i64: 1, 1>
  }> : (tensor<4x6xf32>, tensor<4x2xi32>) -> tensor<4xf32>
  %y = "stablehlo.scatter"(%x, %at, %picked) <{
    scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0, 1], scatter_dims_to_operand_dims = [0, 1], index_vector_dim = 1>
  }> ({
  ^bb0(%old: tensor<f32>, %new: tensor<f32>):
    "stablehlo.return"(%new) : (tensor<f32>) -> ()
  }) : (tensor<4x6xf32>, tensor<4x2xi32>, tensor<4xf32>) -> tensor<4x6xf32>
  return %y : tensor<4x6xf32>
}
