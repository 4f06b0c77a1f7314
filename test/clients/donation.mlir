// RUN: strew-opt %s --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @as_jax_says
// CHECK-SAME:  -> (tensor<4xf32> {strew.alias = 1 : i64}, tensor<4xf32> {strew.alias = 0 : i64})
func.func @as_jax_says(%a: tensor<4xf32> {tf.aliasing_output = 1 : i32},
                       %b: tensor<4xf32> {tf.aliasing_output = 0 : i32})
    -> (tensor<4xf32>, tensor<4xf32>) {
  return %a, %b : tensor<4xf32>, tensor<4xf32>
}

// CHECK-LABEL: @by_path
// CHECK-SAME:  "result.b", strew.alias = 1 : i64
// CHECK-SAME:  "result.a", strew.alias = 0 : i64
func.func @by_path(%a: tensor<4xf32> {jax.buffer_donor = true} loc("state.a"),
                   %b: tensor<4xf32> {jax.buffer_donor = true} loc("state.b"),
                   %batch: tensor<2xf32> {jax.buffer_donor = true})
    -> (tensor<4xf32> {jax.result_info = "result.b"}, tensor<4xf32> {jax.result_info = "result.a"}) {
  return %a, %b : tensor<4xf32>, tensor<4xf32>
}

// Neither the old value nor a product is the next value.
// CHECK-LABEL: @by_update
// CHECK-SAME:  -> (tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32> {strew.alias = 0 : i64})
func.func @by_update(%w: tensor<4x4xf32> {tf.aliasing_output = 0 : i32}, %x: tensor<4x4xf32>)
    -> (tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>) {
  %slope = linalg.matmul ins(%x, %w : tensor<4x4xf32>, tensor<4x4xf32>)
                         outs(%x : tensor<4x4xf32>) -> tensor<4x4xf32>
  %next = arith.subf %w, %slope : tensor<4x4xf32>
  return %w, %slope, %next : tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>
}

// With a weight decay, the gradient too follows from the weight element by element.
// CHECK-LABEL: @decayed
// CHECK-SAME:  -> (tensor<4xf32>, tensor<4xf32> {strew.alias = 0 : i64})
func.func @decayed(%w: tensor<4xf32> {tf.aliasing_output = 0 : i32}, %x: tensor<4xf32>)
    -> (tensor<4xf32>, tensor<4xf32>) {
  %twice = arith.addf %w, %w : tensor<4xf32>
  %slope = arith.addf %twice, %x : tensor<4xf32>
  %next = arith.subf %w, %slope : tensor<4xf32>
  return %slope, %next : tensor<4xf32>, tensor<4xf32>
}

// -----

// CHECK-LABEL: @resharded
// CHECK-NOT:   strew.alias
strew.mesh @mesh [a = 2]
// expected-warning @+1 {{the donated argument w is not updated in place}}
func.func @resharded(
    %w: tensor<4xf32> {jax.buffer_donor = true, strew.sharding = #strew.sharding<@mesh, [shard(0)]>} loc("w"))
    -> (tensor<4xf32> {strew.sharding = #strew.sharding<@mesh, [replicate]>}) {
  return %w : tensor<4xf32>
}
