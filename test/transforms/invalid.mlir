// RUN: strew-opt %s --strew-propagate --split-input-file --verify-diagnostics
// RUN: strew-opt %s --strew-spmd --split-input-file --verify-diagnostics

func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{cannot inline the recursive call of @main}}
  %y = call @main(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// expected-error @below {{has several blocks; write its control flow with scf}}
func.func @main() {
  cf.br ^next
^next:
  return
}

// -----

// expected-error @below {{strew needs tensors of known rank}}
func.func @main(%x: tensor<*xf32>) {
  return
}

// -----

func.func @main(%x: tensor<4xf32>) -> tensor<*xf32> {
  // expected-error @below {{gives a tensor of unknown rank}}
  %y = tensor.cast %x : tensor<4xf32> to tensor<*xf32>
  return %y : tensor<*xf32>
}

// -----

// expected-error @below {{has more than 2^56 elements}}
func.func @main(%x: tensor<4294967296x0x4294967296xf32>) {
  return
}

// -----

// expected-error @below {{a tensor has 49 dimensions; the most is 48}}
func.func @main(%x: tensor<1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1xf32>) {
  return
}

// -----

func.func @main(%x: tensor<4xf32>, %zero: f32) -> tensor<4xf32> {
  // expected-error @below {{cannot pad by a negative amount}}
  %y = tensor.pad %x low[-1] high[1] {
  ^bb0(%i: index):
    tensor.yield %zero : f32
  } : tensor<4xf32> to tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

strew.mesh @a [x = 2]
strew.mesh @b [x = 2]
func.func @main(%x: tensor<4xf32> {strew.sharding = #strew.sharding<@a, [shard(0)]>})
    -> tensor<4xf32> {
  // expected-error @below {{a function runs on one mesh, but this is on @b and an earlier annotation on @a}}
  %y = strew.redistribute %x to <@b, [replicate]> : tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

strew.mesh @mesh [x = 2]
func.func @main() -> index {
  // expected-error @below {{belongs in a local program, not in one on whole tensors}}
  %i = strew.axis_index @mesh["x"]
  return %i : index
}

// -----

strew.mesh @mesh [x = 2]
// expected-error @below {{result 0 aliases an argument or is its gradient, so both must have one sharding}}
func.func @main(%x: tensor<4xf32> {strew.sharding = #strew.sharding<@mesh, [shard(0)]>})
    -> (tensor<4xf32> {strew.alias = 0, strew.sharding = #strew.sharding<@mesh, [replicate]>}) {
  return %x : tensor<4xf32>
}

// -----

strew.mesh @mesh [x = 2]
#R = #strew.sharding<@mesh, [replicate]>
#S0 = #strew.sharding<@mesh, [shard(0)]>
func.func @main(%x: tensor<4xf32>) -> tensor<f32> {
  // expected-error @below {{cannot give these result shardings from these operand shardings}}
  %y = strew.einsum "i->" %x {strew.operand_shardings = [#S0], strew.result_shardings = [#R]}
      : (tensor<4xf32>) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

strew.mesh @mesh [x = 2]
#R = #strew.sharding<@mesh, [replicate]>
func.func @main(%x: tensor<4xf32>) -> tensor<f32> {
  // expected-error @below {{needs 1 shardings in 'strew.operand_shardings'}}
  %y = strew.einsum "i->" %x {strew.operand_shardings = [#R, #R], strew.result_shardings = [#R]}
      : (tensor<4xf32>) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

strew.mesh @mesh [x = 2]
#S0 = #strew.sharding<@mesh, [shard(0)]>
func.func @main(%x: tensor<4xf32>) -> tensor<f32> {
  // expected-error @below {{shard(0) is out of range for a tensor of rank 0}}
  %y = strew.einsum "i->" %x {strew.operand_shardings = [#S0], strew.result_shardings = [#S0]}
      : (tensor<4xf32>) -> tensor<f32>
  return %y : tensor<f32>
}
