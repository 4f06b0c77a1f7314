// RUN: strew-opt %s --split-input-file --strew-spmd="hardware=h100" --verify-diagnostics | FileCheck %s

// With rows and groups on one axis, runs go to their matrices and back. No matrix moves.

// CHECK-LABEL: func.func @runs
// CHECK-NOT: all_gather
// CHECK: %[[ROWS:.*]] = strew.ragged_all_to_all %arg0 by {{.*}} stays over ["ep"] {{.*}} -> tensor<?x1024xf32>
// CHECK: strew.grouped_matmul {{.*}} : (tensor<?x1024xf32>, tensor<2x1024x2048xf32>, tensor<2xi32>, tensor<2xi32>)
// CHECK: strew.ragged_all_to_all {{.*}} -> tensor<1024x2048xf32>
// CHECK-NOT: all_gather
strew.mesh @mesh [ep = 4]
func.func @runs(%x: tensor<4096x1024xf32> {strew.sharding = #strew.sharding<@mesh, [shard(0)]>},
                %w: tensor<8x1024x2048xf32> {strew.sharding = #strew.sharding<@mesh, [shard(0)]>},
                %ends: tensor<8xi32> {strew.sharding = #strew.sharding<@mesh, [replicate]>})
    -> (tensor<4096x2048xf32> {strew.sharding = #strew.sharding<@mesh, [shard(0)]>}) {
  %y = strew.grouped_matmul %x, %w ends %ends
      : (tensor<4096x1024xf32>, tensor<8x1024x2048xf32>, tensor<8xi32>) -> tensor<4096x2048xf32>
  return %y : tensor<4096x2048xf32>
}

// -----

strew.mesh @mesh [ep = 2]
func.func @few_runs(%x: tensor<8x16xf32>, %runs: tensor<1x4xi64>, %n: index) {
  // expected-error @+1 {{on 2 ranks needs the shape 2x2, and 2x4 numbers for its runs}}
  %y = strew.ragged_all_to_all %x by %runs rows %n even %n over ["ep"] from <@mesh, [shard(0)]>
      to <@mesh, [shard(1)]> shape 2x2 : (tensor<8x16xf32>, tensor<1x4xi64>) -> tensor<?x16xf32>
  return
}

// -----

strew.mesh @mesh [ep = 2]
func.func @other_rows(%x: tensor<8x16xf32>, %runs: tensor<2x4xi64>, %n: index) {
  // expected-error @+1 {{must keep the shape of a row}}
  %y = strew.ragged_all_to_all %x by %runs rows %n even %n over ["ep"] from <@mesh, [shard(0)]>
      to <@mesh, [shard(1)]> shape 2x2 : (tensor<8x16xf32>, tensor<2x4xi64>) -> tensor<?x8xf32>
  return
}
