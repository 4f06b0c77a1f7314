// RUN: strew-opt %s --allow-unregistered-dialect --split-input-file --verify-diagnostics --strew-import --strew-normalize --mlir-print-local-scope | FileCheck %s

!q = tensor<2x6x5x16xbf16>
!kv = tensor<2x3x7x16xbf16>

// CHECK-LABEL: @grouped_and_causal
// CHECK-NOT: 5x7
// CHECK: strew.attention %{{.*}}, %arg1, %arg2 scale 2.500000e-01
// CHECK-SAME: (tensor<2x3x2x5x16xbf16>, tensor<2x3x7x16xbf16>, tensor<2x3x7x16xbf16>, tensor<5xindex>, tensor<7xindex>)
// CHECK: arith.cmpi sle
// CHECK: arith.select
func.func @grouped_and_causal(%q: !q, %k: !kv, %v: !kv) -> !q {
  %y = "aten.scaled_dot_product_attention"(%q, %k, %v)
      {args = ["%", "%", "%", unit, 0.0, true, unit, true]} : (!q, !kv, !kv) -> !q
  return %y : !q
}

// -----

!x = tensor<2x5x16xf16>

// CHECK-LABEL: @bias
// CHECK: strew.attention %arg0, %arg0, %arg0 scale 2.000000e+00 with (%{{.*}}) at [affine_map<(d0, d1, d2) -> (d2)>]
// CHECK: arith.extf
// CHECK: arith.addf
func.func @bias(%x: !x, %bias: tensor<1x5xf16>) -> !x {
  %wide = "aten.expand"(%bias) {args = ["%", [5, 5]]} : (tensor<1x5xf16>) -> tensor<5x5xf16>
  %y = "aten.scaled_dot_product_attention"(%x, %x, %x, %wide)
      {args = ["%", "%", "%", "%", 0.0, false, 2.0, false]} : (!x, !x, !x, tensor<5x5xf16>) -> !x
  return %y : !x
}

// -----

!x = tensor<5x16xf32>

func.func @dropout(%x: !x) -> !x {
  // expected-error @below {{has arguments or results that do not fit together}}
  %y = "aten.scaled_dot_product_attention"(%x, %x, %x)
      {args = ["%", "%", "%", unit, 0.5, false, unit, false]} : (!x, !x, !x) -> !x
  return %y : !x
}
