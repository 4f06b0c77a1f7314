// RUN: strew-opt %s --strew-spmd | FileCheck %s

strew.mesh @mesh [tp = 4]
#R = #strew.sharding<@mesh, [replicate]>
#P = #strew.sharding<@mesh, [partial(sum)]>
!t = tensor<4096xf32>

// CHECK-LABEL: @mean
// CHECK-NOT: over ["tp"]
// CHECK: return
func.func @mean(%s: !t {strew.sharding = #P}) -> (!t {strew.sharding = #P}) {
  // Front ends spell a constant tensor as a broadcast of a converted scalar.
  %three = arith.constant dense<3> : tensor<i32>
  %count = arith.sitofp %three : tensor<i32> to tensor<f32>
  %empty = tensor.empty() : !t
  %counts = linalg.broadcast ins(%count : tensor<f32>) outs(%empty : !t) dimensions = [0]
  %y = arith.divf %s, %counts : !t
  return %y : !t
}

// CHECK-LABEL: @run_time_scale
// CHECK: over ["tp"]
// CHECK: arith.mulf
func.func @run_time_scale(%s: !t {strew.sharding = #P}, %w: !t {strew.sharding = #R})
    -> (!t {strew.sharding = #P}) {
  %y = arith.mulf %s, %w : !t
  return %y : !t
}

// CHECK-LABEL: @consent
// CHECK-NOT: over ["tp"]
// CHECK: arith.mulf {{.*}} fastmath<reassoc> :
func.func @consent(%s: !t {strew.sharding = #P}, %w: !t {strew.sharding = #R})
    -> (!t {strew.sharding = #P}) {
  %y = arith.mulf %s, %w fastmath<reassoc,ninf> : !t
  return %y : !t
}

// The first rank subtracts %w, and the others +0, which keeps the sign of a zero.
// CHECK-LABEL: @whole_term
// CHECK-NOT: over ["tp"]
// CHECK: %[[ZERO:.*]] = arith.constant 0.0
// CHECK: %[[ONCE:.*]] = arith.select %{{.*}}, %{{.*}}, %[[ZERO]]
// CHECK: arith.subf %{{.*}}, %[[ONCE]]
func.func @whole_term(%s: !t {strew.sharding = #P}, %w: !t {strew.sharding = #R})
    -> (!t {strew.sharding = #P}) {
  %y = arith.subf %s, %w fastmath<reassoc> : !t
  return %y : !t
}

// A piece may wrap although the whole does not.
// CHECK-LABEL: @integers
// CHECK-NOT: over ["tp"]
// CHECK: arith.muli %{{[a-z_0-9]+}}, %{{[a-z_0-9]+}} : i32
func.func @integers(%s: tensor<8xi32> {strew.sharding = #P}, %w: tensor<8xi32> {strew.sharding = #R})
    -> (tensor<8xi32> {strew.sharding = #P}) {
  %y = arith.muli %s, %w overflow<nsw> : tensor<8xi32>
  return %y : tensor<8xi32>
}
