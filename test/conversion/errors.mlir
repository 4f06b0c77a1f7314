// RUN: strew-opt %s --split-input-file --verify-diagnostics --strew-to-cpu --strew-cpu-to-llvm

// expected-error @below {{no function is partitioned}}
module {
  func.func @main() {
    return
  }
}

// -----

strew.mesh @mesh []
func.func @main() attributes {strew.partitioned = @mesh} {
  %e = tensor.empty() : tensor<4xf32>
  // expected-error @below {{'strew.matmul' op cannot be compiled}}
  %y = strew.matmul %e, %e : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
  return
}

// -----

strew.mesh @mesh []
func.func @main() attributes {strew.partitioned = @mesh} {
  // expected-error @below {{a value of type 'tensor<4xf128>' cannot be compiled}}
  %e = tensor.empty() : tensor<4xf128>
  return
}

// -----

strew.mesh @mesh []
// expected-error @below {{needs strew.global_type and strew.sharding}}
func.func @main(%x: tensor<4xf32>) attributes {strew.partitioned = @mesh} {
  return
}

// -----

strew.mesh @mesh []
func.func @main(%i: index) -> f32 attributes {strew.partitioned = @mesh} {
  // expected-error @below {{the resource '__elided__' should hold 16 bytes, but holds 0}}
  %c = arith.constant dense_resource<__elided__> : tensor<4xf32>
  %x = tensor.extract %c[%i] : tensor<4xf32>
  return %x : f32
}

// -----

#whole = #strew.sharding<@mesh, []>
strew.mesh @mesh []
func.func @main(%n: tensor<index> {strew.global_type = tensor<index>, strew.sharding = #whole})
    -> (tensor<?xf32> {strew.global_type = tensor<?xf32>, strew.sharding = #whole},
        index {strew.size_of = array<i64: 0, 0>}) attributes {strew.partitioned = @mesh} {
  %size = tensor.extract %n[] : tensor<index>
  %e = tensor.empty(%size) : tensor<?xf32>
  // expected-error @below {{a result's size depends on data}}
  return %e, %size : tensor<?xf32>, index
}
