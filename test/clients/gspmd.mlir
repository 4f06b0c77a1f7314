// RUN: strew-opt %s --split-input-file --verify-diagnostics | FileCheck %s

// CHECK:      strew.mesh @mesh [axis0 = 2, axis1 = 4]
// CHECK:      func.func @main(
// CHECK-SAME:   <@mesh, [shard(0), shard(1)]>
// CHECK-SAME:   <@mesh, [replicate, shard(0)]>
// CHECK-SAME:   <@mesh, [shard(1, groups = 4), shard(1)]>
// CHECK-SAME:   <@mesh, [shard(1), shard(0)]>
// CHECK-SAME:   %arg4: tensor<8x8xf32>) -> (tensor<8x8xf32> {strew.sharding = #strew.sharding<@mesh, [replicate, replicate]>})
// CHECK-NEXT: %[[X:.*]] = strew.redistribute %arg0 to <@mesh, [shard(1), ?]>
// CHECK-NEXT: %[[Y:.*]] = arith.negf %[[X]] :
// CHECK-NEXT: strew.redistribute %[[Y]] to <@mesh, [shard(0), shard(0)]>
func.func @main(
    %plain: tensor<8x8xf32> {mhlo.sharding = "{devices=[2,4]<=[8]}"},
    %copies: tensor<8x8xf32> {mhlo.sharding = "{devices=[4,1,2]<=[2,4]T(1,0) last_tile_dim_replicate}"},
    %reversed: tensor<8x8xf32> {mhlo.sharding = "{devices=[1,8]<=[2,4]T(1,0)}"},
    %listed: tensor<8x8xf32> {mhlo.sharding = "{devices=[4,2]0,4,1,5,2,6,3,7}"},
    %free: tensor<8x8xf32> {mhlo.sharding = "{unknown}"})
    -> (tensor<8x8xf32> {mhlo.sharding = "{replicated}"}) {
  %x = "stablehlo.custom_call"(%plain) <{call_target_name = "Sharding",
      backend_config = "unspecified_dims=[0]"}>
      {mhlo.sharding = "{devices=[1,2,4]<=[8] last_tile_dim_replicate}"}
      : (tensor<8x8xf32>) -> tensor<8x8xf32>
  %y = arith.negf %x {mhlo.sharding = "{devices=[8,1]<=[8]}"} : tensor<8x8xf32>
  return %y : tensor<8x8xf32>
}

// -----

// CHECK-LABEL: @shard_map
// CHECK:       strew.local
// CHECK-SAME:  [shard(0), ?]
// CHECK:       call @body
// CHECK-NOT:   stablehlo
func.func @shard_map(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = "stablehlo.custom_call"(%x) <{call_target_name = "Sharding"}>
      {mhlo.sharding = "{devices=[2,2]<=[4] last_tile_dim_replicate}"}
      : (tensor<8xf32>) -> tensor<8xf32>
  %1 = "stablehlo.custom_call"(%0) <{call_target_name = "SPMDFullToShardShape"}>
      {mhlo.sharding = "{devices=[1,2,2]<=[4] last_tile_dims={manual, replicated}}"}
      : (tensor<8xf32>) -> tensor<4xf32>
  %2 = call @body(%1) : (tensor<4xf32>) -> tensor<4xf32>
  %3 = "stablehlo.custom_call"(%2) <{call_target_name = "Sharding"}>
      {mhlo.sharding = "{devices=[1,2,2]<=[4] last_tile_dims={manual, replicated}}"}
      : (tensor<4xf32>) -> tensor<4xf32>
  %4 = "stablehlo.custom_call"(%3) <{call_target_name = "SPMDShardToFullShape"}>
      {mhlo.sharding = "{devices=[2,2]<=[4] last_tile_dim_replicate}"}
      : (tensor<4xf32>) -> tensor<8xf32>
  return %4 : tensor<8xf32>
}
func.func private @body(%x: tensor<4xf32>) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}

// -----

// On one device nothing is asked for, so flags may still give a mesh.
// CHECK:     module
// CHECK-NOT: strew.mesh
// CHECK:     func.func private @alone(tensor<4xf32>)
func.func private @alone(tensor<4xf32> {mhlo.sharding = "{replicated}"})

// -----

// CHECK: strew.mesh @mesh [axis0 = 2, axis1 = 3]
func.func private @first(tensor<6x6xf32> {mhlo.sharding = "{devices=[2,3]<=[6]}"})
// expected-warning @+1 {{fits no mesh that the others have}}
func.func private @other_mesh(tensor<6x6xf32> {mhlo.sharding = "{devices=[3,2]<=[6]}"})
// expected-warning @+1 {{fits no mesh that the others have}}
func.func private @shuffled(tensor<6x6xf32> {mhlo.sharding = "{devices=[2,3]0,2,1,3,4,5}"})

// -----

// expected-error @+1 {{cannot read the sharding}}
func.func private @too_few(tensor<8xf32> {mhlo.sharding = "{devices=[4]0,1}"})
// expected-error @+1 {{cannot read the sharding}}
func.func private @no_order(tensor<8xf32> {mhlo.sharding = "{devices=[4]<=[2,2]T(1,1)}"})

// -----

// expected-error @+1 {{needs a tensor with 2 dimensions}}
func.func private @rank(tensor<8xf32> {mhlo.sharding = "{devices=[2,2]<=[4]}"})
