// RUN: strew-opt %s > %t.mlir
// RUN: FileCheck %s < %t.mlir
// RUN: strew-opt %s --mlir-print-op-generic | strew-opt | diff - %t.mlir
// RUN: strew-opt %s --emit-bytecode | strew-opt | diff - %t.mlir
// RUN: strew-opt %t.mlir | diff - %t.mlir

// CHECK: strew.mesh @mesh [dp = 2, tp = 8]
strew.mesh @mesh [dp = 2, tp = 8]
// CHECK: strew.mesh @quoted ["an axis" = 3]
strew.mesh @quoted ["an axis" = 3]
// CHECK: strew.mesh @alone []
strew.mesh @alone []

// CHECK-LABEL: @placements
func.func @placements(%x: tensor<15x48xf32>) {
  // CHECK: strew.redistribute %{{.*}} to <@mesh, [replicate, ?]> : tensor<15x48xf32>
  %0 = strew.redistribute %x to <@mesh, [replicate, ?]> : tensor<15x48xf32>
  // CHECK: strew.redistribute %{{.*}} to <@mesh, [shard(0), shard(-1)]> : tensor<15x48xf32>
  %1 = strew.redistribute %x to <@mesh, [shard(0), shard(-1)]> : tensor<15x48xf32>
  // CHECK: strew.redistribute %{{.*}} to <@mesh, [shard(1, groups = 3), shard(1)]> : tensor<15x48xf32>
  %2 = strew.redistribute %x to <@mesh, [shard(1, groups = 3), shard(1)]> : tensor<15x48xf32>
  // CHECK: strew.redistribute %{{.*}} to <@mesh, [replicate, shard(1, groups = [32, 8, 8])]> : tensor<15x48xf32>
  %3 = strew.redistribute %x to <@mesh, [replicate, shard(1, groups = [32, 8, 8])]> : tensor<15x48xf32>
  // CHECK: strew.redistribute %{{.*}} to <@mesh, [shard(0, unit = 5), shard(0)]> : tensor<15x48xf32>
  %4 = strew.redistribute %x to <@mesh, [shard(0, unit = 5), shard(0)]> : tensor<15x48xf32>
  // CHECK: strew.redistribute %{{.*}} to <@mesh, [?, split(2: shard(0), 4: shard(1))]> : tensor<15x48xf32>
  %5 = strew.redistribute %x to <@mesh, [?, split(2: shard(0), 4: shard(1))]> : tensor<15x48xf32>
  // CHECK: strew.redistribute %{{.*}} to <@mesh, [replicate, split(2: partial(sum), 2: ?, 2: replicate)]> : tensor<15x48xf32>
  %6 = strew.redistribute %x to <@mesh, [replicate, split(2: partial(sum), 2: ?, 2: replicate)]> : tensor<15x48xf32>
  // CHECK: strew.redistribute %{{.*}} to <@mesh, [partial(sum), partial(sum)]> : tensor<15x48xf32>
  %7 = strew.redistribute %x to <@mesh, [partial(sum), partial(sum)]> : tensor<15x48xf32>
  // CHECK: strew.redistribute %{{.*}} to <@mesh, [partial(max), replicate]> : tensor<15x48xf32>
  %8 = strew.redistribute %x to <@mesh, [partial(max), replicate]> : tensor<15x48xf32>
  // CHECK: strew.redistribute %{{.*}} to <@mesh, [shard(0), partial(min)]> : tensor<15x48xf32>
  %9 = strew.redistribute %x to <@mesh, [shard(0), partial(min)]> : tensor<15x48xf32>
  // CHECK: strew.redistribute %{{.*}} to <@mesh, [partial(prod), ?]> : tensor<15x48xf32>
  %10 = strew.redistribute %x to <@mesh, [partial(prod), ?]> : tensor<15x48xf32>
  return
}

// CHECK-LABEL: @signature
// CHECK-SAME: {strew.sharding = #strew.sharding<@mesh, [shard(0), ?]>, strew.stride_order = array<i64: 0, 1>}
// CHECK-SAME: {strew.alias = 0 : i64}
func.func @signature(%x: tensor<?x8xf32> {strew.sharding = #strew.sharding<@mesh, [shard(0), ?]>,
                                          strew.stride_order = array<i64: 0, 1>})
    -> (tensor<?x8xf32> {strew.alias = 0}) {
  // CHECK: arith.negf %{{.*}} {strew.sharding = #strew.sharding<@alone, []>}
  %y = arith.negf %x {strew.sharding = #strew.sharding<@alone, []>} : tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}
