// RUN: strew-opt %s --split-input-file --strew-spmd --strew-generalize --strew-bufferize --strew-widen-sums | FileCheck %s

// The square is rounded as it is written, and nothing is stored in f32.
// CHECK-LABEL: strew_host.entry @narrow
// CHECK-NOT:   strew_host.alloc
// CHECK:       ^bb0(%{{.+}}: index, %{{.+}}: bf16, %[[SUM:.+]]: f32):
// CHECK-NEXT:  %[[SQUARE:.+]] = arith.mulf {{.*}} : bf16
// CHECK-NEXT:  %[[TERM:.+]] = arith.extf %[[SQUARE]]
// CHECK-NEXT:  arith.subf %[[SUM]], %[[TERM]] : f32
func.func @narrow(%x: tensor<512xbf16>, %start: tensor<bf16>) -> tensor<bf16> {
  %y = linalg.reduce ins(%x : tensor<512xbf16>) outs(%start : tensor<bf16>) dimensions = [0]
      (%element: bf16, %sum: bf16) {
    %square = arith.mulf %element, %element : bf16
    %next = arith.subf %sum, %square : bf16
    linalg.yield %next : bf16
  }
  return %y : tensor<bf16>
}

// -----

// CHECK-LABEL: strew_host.entry @lengths
// CHECK:       arith.addf {{.*}} : f32
// CHECK:       arith.addf {{.*}} : f64
// CHECK:       arith.addf {{.*}} : f64
// CHECK:       arith.maximumf {{.*}} : f32
!s = tensor<f32>
func.func @lengths(%short: tensor<8192xf32>, %long: tensor<8193xf32>, %any: tensor<?xf32>, %start: !s)
    -> (!s, !s, !s, !s) {
  %a = linalg.reduce { arith.addf } ins(%short : tensor<8192xf32>) outs(%start : !s) dimensions = [0]
  %b = linalg.reduce { arith.addf } ins(%long : tensor<8193xf32>) outs(%start : !s) dimensions = [0]
  %c = linalg.reduce { arith.addf } ins(%any : tensor<?xf32>) outs(%start : !s) dimensions = [0]
  %d = linalg.reduce { arith.maximumf } ins(%any : tensor<?xf32>) outs(%start : !s) dimensions = [0]
  return %a, %b, %c, %d : !s, !s, !s, !s
}
