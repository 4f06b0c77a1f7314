// RUN: mlir-opt %s --load-dialect-plugin=%S/../../tools/plugin/libstrew_plugin.so \
// RUN:   --load-pass-plugin=%S/../../tools/plugin/libstrew_plugin.so \
// RUN:   --pass-pipeline='builtin.module(strew-spmd)' | FileCheck %s

// CHECK: strew.einsum {{.*}} -> tensor<4x4xf32>
// CHECK: strew.all_reduce
strew.mesh @mesh [tp = 2]
func.func @main(%x: tensor<4x64xf32> {strew.sharding = #strew.sharding<@mesh, [shard(1)]>},
                %w: tensor<64x4xf32> {strew.sharding = #strew.sharding<@mesh, [shard(0)]>})
    -> (tensor<4x4xf32> {strew.sharding = #strew.sharding<@mesh, [replicate]>}) {
  %y = strew.matmul %x, %w : (tensor<4x64xf32>, tensor<64x4xf32>) -> tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}
