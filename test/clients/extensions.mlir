// RUN: strew-opt %s --split-input-file --verify-diagnostics --strew-spmd | strew-opt --split-input-file | FileCheck %s

// A letter that the result lacks is summed, and a capital is never divided.
// CHECK-LABEL: @rules
// CHECK: strew.all_to_all
// CHECK: strew.external "project"({{.*}} : (tensor<1xf32>, tensor<1x6xf32>) -> tensor<6xf32>
// CHECK-NEXT: from <@mesh, [partial(sum), partial(sum)]>
strew.mesh @mesh [a = 2, b = 2]
func.func private @project(tensor<4xf32>, tensor<4x6xf32>) -> tensor<6xf32>
func.func @rules(%x: tensor<4xf32> {strew.sharding = #strew.sharding<@mesh, [shard(0), replicate]>},
                 %w: tensor<4x6xf32> {strew.sharding = #strew.sharding<@mesh, [shard(0), shard(1)]>})
    -> tensor<6xf32> {
  %y = call @project(%x, %w) {strew.rule = "k,kN->N"} : (tensor<4xf32>, tensor<4x6xf32>) -> tensor<6xf32>
  return %y : tensor<6xf32>
}

// -----

// expected-error @+1 {{with terms for 2 arguments and 1 results}}
func.func private @few(tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32> attributes {strew.rule = "a->a"}

// -----

// expected-error @+1 {{gives the letter 'a' two sizes}}
func.func private @sizes(tensor<4xf32>) -> tensor<5xf32> attributes {strew.rule = "a->a"}

// -----

strew.mesh @mesh [a = 2]
func.func @wrong_piece(%x: tensor<8xf32>) -> tensor<8xf32> {
  // expected-error @+1 {{result 0: a rank's piece is a 'tensor<8xf32>', not a 'tensor<4xf32>'}}
  %y = strew.local %x from [#strew.sharding<@mesh, [shard(0)]>]
      to [#strew.sharding<@mesh, [replicate]>] : (tensor<8xf32>) -> tensor<8xf32> {
  ^bb0(%piece: tensor<4xf32>):
    strew.yield %piece : tensor<4xf32>
  }
  return %y : tensor<8xf32>
}

// -----

strew.mesh @mesh [a = 2, b = 2]
func.func @other_axes(%x: tensor<8xf32>) -> tensor<8xf32> {
  // expected-error @+1 {{the same axes open}}
  %y = strew.local %x from [#strew.sharding<@mesh, [shard(0), ?]>]
      to [#strew.sharding<@mesh, [shard(0), replicate]>] : (tensor<8xf32>) -> tensor<8xf32> {
  ^bb0(%piece: tensor<4xf32>):
    strew.yield %piece : tensor<4xf32>
  }
  return %y : tensor<8xf32>
}

// -----

strew.mesh @mesh [a = 2, b = 2]
func.func @no_size(%x: tensor<?xf32>) -> tensor<?xf32> {
  // expected-error @+1 {{an index for each of their 1 dynamic sizes}}
  %y = strew.local %x from [#strew.sharding<@mesh, [shard(0), ?]>]
      to [#strew.sharding<@mesh, [shard(0), ?]>] : (tensor<?xf32>) -> tensor<?xf32> {
  ^bb0(%piece: tensor<?xf32>):
    strew.yield %piece : tensor<?xf32>
  }
  return %y : tensor<?xf32>
}

// -----

strew.mesh @mesh [a = 2, b = 2]
func.func @automatic_axis_by_hand(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = strew.local %x from [#strew.sharding<@mesh, [shard(0), ?]>]
      to [#strew.sharding<@mesh, [shard(0), ?]>] : (tensor<8xf32>) -> tensor<8xf32> {
  ^bb0(%piece: tensor<4xf32>):
    // expected-error @+1 {{leaves automatic}}
    %i = strew.axis_index @mesh["b"]
    strew.yield %piece : tensor<4xf32>
  }
  return %y : tensor<8xf32>
}

// -----

strew.mesh @mesh [a = 2, b = 2]
func.func @manual_axis_annotated(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = strew.local %x from [#strew.sharding<@mesh, [shard(0), ?]>]
      to [#strew.sharding<@mesh, [shard(0), ?]>] : (tensor<8xf32>) -> tensor<8xf32> {
  ^bb0(%piece: tensor<4xf32>):
    // expected-error @+1 {{speaks of whole tensors}}
    %z = strew.redistribute %piece to <@mesh, [shard(0), ?]> : tensor<4xf32>
    strew.yield %piece : tensor<4xf32>
  }
  return %y : tensor<8xf32>
}
