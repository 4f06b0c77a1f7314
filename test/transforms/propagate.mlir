// RUN: strew-opt %s --strew-propagate > %t.mlir
// RUN: FileCheck %s < %t.mlir
// Strategies that are recorded stay, whatever the hardware.
// RUN: strew-opt %t.mlir --strew-propagate=hardware=h100 | FileCheck %s

strew.mesh @mesh [tp = 4]
#R = #strew.sharding<@mesh, [replicate]>
#S0 = #strew.sharding<@mesh, [shard(0)]>
#S1 = #strew.sharding<@mesh, [shard(1)]>
!x = tensor<64x256xf32>
!w = tensor<256x256xf32>

// CHECK-LABEL: @forwards
// CHECK-SAME: -> (tensor<64x256xf32> {strew.sharding = #strew.sharding<@mesh, [shard(1)]>})
// CHECK-NEXT: strew.einsum
// CHECK-SAME: strew.operand_shardings = [#strew.sharding<@mesh, [replicate]>, #strew.sharding<@mesh, [shard(1)]>]
// CHECK-SAME: strew.result_shardings = [#strew.sharding<@mesh, [shard(1)]>]
func.func @forwards(%x: !x {strew.sharding = #R}, %w: !w {strew.sharding = #S1}) -> !x {
  %y = strew.matmul %x, %w : (!x, !w) -> !x
  return %y : !x
}

// CHECK-LABEL: @backwards
// CHECK-SAME: %arg0: tensor<64x256xf32> {strew.sharding = #strew.sharding<@mesh, [shard(0)]>}
// CHECK-SAME: %arg1: tensor<256x256xf32> {strew.sharding = #strew.sharding<@mesh, [replicate]>}
func.func @backwards(%x: !x, %w: !w) -> (!x {strew.sharding = #S0}) {
  %y = strew.matmul %x, %w : (!x, !w) -> !x
  return %y : !x
}

// CHECK-LABEL: @contracted
// CHECK-NEXT: strew.operand_shardings = [#strew.sharding<@mesh, [shard(1)]>, #strew.sharding<@mesh, [shard(0)]>]
// CHECK-SAME: strew.result_shardings = [#strew.sharding<@mesh, [partial(sum)]>]
func.func @contracted(%x: !x {strew.sharding = #R}, %w: !w {strew.sharding = #S0})
    -> (!x {strew.sharding = #R}) {
  %y = strew.matmul %x, %w : (!x, !w) -> !x
  return %y : !x
}

// CHECK-LABEL: @open_placement
// CHECK-NEXT: strew.redistribute %arg0 to <@mesh, [shard(1)]>
func.func @open_placement(%x: !x {strew.sharding = #S1}) -> (!x {strew.sharding = #S1}) {
  %y = strew.redistribute %x to <@mesh, [?]> : !x
  return %y : !x
}

// CHECK-LABEL: @through_a_view
// CHECK-SAME: -> (tensor<16384xf32> {strew.sharding = #strew.sharding<@mesh, [shard(0, groups = 64)]>})
func.func @through_a_view(%x: !x {strew.sharding = #S1}) -> tensor<16384xf32> {
  %y = strew.view %x : (!x) -> tensor<16384xf32>
  return %y : tensor<16384xf32>
}

// One empty tensor serves two ops, and ties neither to the other.
// CHECK-LABEL: @shared_outs
// CHECK-SAME: -> ({{.*}}[shard(0)]>}, {{.*}}[shard(1)]>})
func.func @shared_outs(%a: !x {strew.sharding = #S0}, %b: !x {strew.sharding = #S1}) -> (!x, !x) {
  %empty = tensor.empty() : !x
  %y = linalg.exp ins(%a : !x) outs(%empty : !x) -> !x
  %z = linalg.exp ins(%b : !x) outs(%empty : !x) -> !x
  return %y, %z : !x, !x
}
