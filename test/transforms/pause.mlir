// RUN: strew-opt %s --split-input-file --verify-diagnostics --strew-spmd | FileCheck %s

strew.mesh @mesh [tp = 2]
#R = #strew.sharding<@mesh, [replicate]>
#S0 = #strew.sharding<@mesh, [shard(0)]>
!t = tensor<8x8xf32>

// The early result is gathered before the pause, and the gradient lies as its argument does.
// CHECK-LABEL: @step
// CHECK-SAME: strew.gradient_of = 0 : i64, strew.late, strew.sharding = #strew.sharding<@mesh, [shard(0)]>
// CHECK: %[[WHOLE:.*]] = strew.all_gather
// CHECK: %[[EARLY:.*]] = strew.barrier %[[WHOLE]] {pause}
// CHECK: strew.local_slice %arg1
// CHECK: return %[[EARLY]],
func.func @step(%w: !t {strew.sharding = #S0}, %dy: !t {strew.late, strew.sharding = #R})
    -> (!t {strew.sharding = #R}, !t {strew.late, strew.gradient_of = 0}) {
  %y = math.exp %w : !t
  %dw = arith.mulf %y, %dy : !t
  return %y, %dw : !t, !t
}

// -----

strew.mesh @mesh [tp = 2]

// An argument that must stay plain cannot take the groups that would save an exchange.
// CHECK-LABEL: @plain
// CHECK-NOT: groups = 3)]>}, %arg1
// CHECK-SAME: groups = 3
func.func @plain(%a: tensor<12xf32> {strew.plain}, %b: tensor<12xf32>)
    -> (tensor<12xf32> {strew.sharding = #strew.sharding<@mesh, [shard(0, groups = 3)]>}) {
  %sum = arith.addf %a, %b : tensor<12xf32>
  return %sum : tensor<12xf32>
}

// -----

strew.mesh @mesh [tp = 2]
#R = #strew.sharding<@mesh, [replicate]>
#S1 = #strew.sharding<@mesh, [shard(1)]>
!x = tensor<?x64xf32>
!w = tensor<64x64xf32>

// With few rows the result is gathered, and with many the weight.
// CHECK-LABEL: @few_rows
// CHECK: strew.einsum
// CHECK: strew.all_gather
func.func @few_rows(%x: !x {strew.sharding = #R, strew.typical = array<i64: 2, 64>},
                    %w: !w {strew.sharding = #S1}) -> (!x {strew.sharding = #R}) {
  %y = strew.matmul %x, %w : (!x, !w) -> !x
  return %y : !x
}

// CHECK-LABEL: @many_rows
// CHECK: strew.all_gather %arg1
func.func @many_rows(%x: !x {strew.sharding = #strew.sharding<@mesh, [shard(0)]>,
                             strew.typical = array<i64: 4096, 64>},
                     %w: !w {strew.sharding = #S1}) -> !x {
  %y = strew.matmul %x, %w : (!x, !w) -> !x
  return %y : !x
}

// -----

// expected-error @below {{result 0 depends on a late argument, so it must be marked 'strew.late'}}
func.func @too_early(%x: tensor<4xf32> {strew.late}) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}

// -----

// expected-error @below {{result 0 aliases an argument of a function that pauses}}
func.func @alias(%x: tensor<4xf32>, %y: tensor<4xf32> {strew.late})
    -> (tensor<4xf32> {strew.alias = 0}) {
  return %x : tensor<4xf32>
}

// -----

// expected-error @below {{it is the gradient of argument 0, so both must have one tensor type}}
func.func @other_type(%x: tensor<4xf32>, %y: tensor<2xf32>) -> (tensor<2xf32> {strew.gradient_of = 0}) {
  return %y : tensor<2xf32>
}

// -----

// expected-error @below {{must be an array<i64> with a shape that the tensor may have}}
func.func @other_shape(%x: tensor<?x4xf32> {strew.typical = array<i64: 2, 5>}) {
  return
}

// -----

func.func @by_hand(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{can pause only in the body of a local program}}
  %y = strew.barrier %x {pause} : tensor<4xf32>
  return %y : tensor<4xf32>
}
