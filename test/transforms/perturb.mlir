// RUN: strew-opt %s --strew-normalize --strew-perturb | FileCheck %s

// A product stays one. Two more of its kind measure its pieces, and find whether it is a count.
// CHECK-LABEL: func @product
// CHECK: call @strew_perturbation_seed()
// CHECK-COUNT-3: "reduction"
// CHECK-NOT: "reduction"
// CHECK: %[[NOISY:.*]] = linalg.generic
// CHECK: return %[[NOISY]]
func.func @product(%x: tensor<4x8xf32>, %w: tensor<8x2xf32>) -> tensor<4x2xf32> {
  %y = strew.matmul %x, %w : (tensor<4x8xf32>, tensor<8x2xf32>) -> tensor<4x2xf32>
  return %y : tensor<4x2xf32>
}

// CHECK-LABEL: func @function
// CHECK: %[[EXACT:.*]] = math.exp
// CHECK: %[[MOVED:.*]] = arith.truncf
// CHECK: %[[CHOSEN:.*]] = arith.select %{{.*}}, %[[EXACT]], %[[MOVED]]
// CHECK-NEXT: linalg.yield %[[CHOSEN]]
func.func @function(%x: tensor<4xbf16>) -> tensor<4xbf16> {
  %y = math.exp %x : tensor<4xbf16>
  return %y : tensor<4xbf16>
}

// CHECK-LABEL: func @exact
// CHECK-NOT: arith.select
// CHECK: return
func.func @exact(%x: tensor<4xf32>, %start: tensor<f32>, %n: tensor<4xi32>)
    -> (tensor<f32>, tensor<4xi32>) {
  %most = linalg.reduce { arith.maximumf } ins(%x : tensor<4xf32>) outs(%start : tensor<f32>)
      dimensions = [0]
  %twice = arith.addi %n, %n : tensor<4xi32>
  return %most, %twice : tensor<f32>, tensor<4xi32>
}
