// RUN: strew-opt %s --strew-partition > %t.mlir
// RUN: FileCheck %s < %t.mlir
// RUN: strew-opt %s --strew-propagate | strew-opt --strew-partition | FileCheck %s
// A local program is left as it is.
// RUN: strew-opt %t.mlir --strew-partition | diff - %t.mlir

strew.mesh @mesh [dp = 2, tp = 4]
#R_R = #strew.sharding<@mesh, [replicate, replicate]>
#R_S0 = #strew.sharding<@mesh, [replicate, shard(0)]>
#R_S1 = #strew.sharding<@mesh, [replicate, shard(1)]>
#R_P = #strew.sharding<@mesh, [replicate, partial(sum)]>
#P_P = #strew.sharding<@mesh, [partial(sum), partial(sum)]>
#S0_S1 = #strew.sharding<@mesh, [shard(0), shard(1)]>
#S1_S0 = #strew.sharding<@mesh, [shard(1), shard(0)]>
!t = tensor<256x512xf32>

// CHECK-LABEL: @local_slice
// CHECK-SAME: -> (tensor<128x128xf32> {strew.global_type = tensor<256x512xf32>,
// CHECK-SAME: attributes {strew.partitioned = @mesh}
// CHECK-NEXT: strew.local_slice %arg0 from <@mesh, [replicate, replicate]> to <@mesh, [shard(0), shard(1)]> shape 256x512
// CHECK-NEXT: return
func.func @local_slice(%x: !t {strew.sharding = #R_R}) -> (!t {strew.sharding = #S0_S1}) {
  return %x : !t
}

// CHECK-LABEL: @all_gather
// CHECK-NEXT: strew.all_gather %arg0 over ["dp", "tp"] {{.*}} : (tensor<128x128xf32>) -> tensor<256x512xf32>
// CHECK-NEXT: return
func.func @all_gather(%x: !t {strew.sharding = #S0_S1}) -> (!t {strew.sharding = #R_R}) {
  return %x : !t
}

// CHECK-LABEL: @all_reduce
// CHECK-NEXT: strew.all_reduce %arg0 over ["dp", "tp"]
// CHECK-NEXT: return
func.func @all_reduce(%x: !t {strew.sharding = #P_P}) -> (!t {strew.sharding = #R_R}) {
  return %x : !t
}

// CHECK-LABEL: @reduce_scatter
// CHECK-NEXT: strew.reduce_scatter %arg0 over ["tp"] {{.*}} -> tensor<64x512xf32>
// CHECK-NEXT: return
func.func @reduce_scatter(%x: !t {strew.sharding = #R_P}) -> (!t {strew.sharding = #R_S0}) {
  return %x : !t
}

// CHECK-LABEL: @all_to_all
// CHECK-NEXT: strew.all_to_all %arg0 over ["tp"] {{.*}} : (tensor<64x512xf32>) -> tensor<256x128xf32>
// CHECK-NEXT: return
func.func @all_to_all(%x: !t {strew.sharding = #R_S0}) -> (!t {strew.sharding = #R_S1}) {
  return %x : !t
}

// CHECK-LABEL: @exchange
// CHECK-NEXT: strew.exchange %arg0 over ["dp", "tp"] {{.*}} : (tensor<128x128xf32>) -> tensor<64x256xf32>
// CHECK-NEXT: return
func.func @exchange(%x: !t {strew.sharding = #S0_S1}) -> (!t {strew.sharding = #S1_S0}) {
  return %x : !t
}

// CHECK-LABEL: @uneven
// CHECK-SAME: %arg0: tensor<?xf32> {strew.global_type = tensor<7xf32>,
// CHECK-NEXT: strew.all_gather {{.*}} shape 7 : (tensor<?xf32>) -> tensor<7xf32>
func.func @uneven(%x: tensor<7xf32> {strew.sharding = #R_S0})
    -> (tensor<7xf32> {strew.sharding = #R_R}) {
  return %x : tensor<7xf32>
}

// CHECK-LABEL: @dynamic
// CHECK-SAME: %arg1: index {strew.size_of = array<i64: 0, 0>})
// CHECK-SAME: index {strew.size_of = array<i64: 0, 0>})
// CHECK-NEXT: %[[WHOLE:.*]] = strew.all_gather {{.*}} shape ? sizes(%arg1)
// CHECK-NEXT: return %[[WHOLE]], %arg1
func.func @dynamic(%x: tensor<?xf32> {strew.sharding = #R_S0})
    -> (tensor<?xf32> {strew.sharding = #R_R}) {
  return %x : tensor<?xf32>
}

// CHECK-LABEL: @global_index
// CHECK: strew.axis_index @mesh["tp"]
// CHECK: outs(%{{.*}} : tensor<1024xindex>)
// CHECK: linalg.index 0
// CHECK: arith.addi
func.func @global_index() -> (tensor<4096xindex> {strew.sharding = #R_S0}) {
  %y = tensor.generate {
  ^bb0(%i: index):
    tensor.yield %i : index
  } : tensor<4096xindex>
  return %y : tensor<4096xindex>
}

// CHECK-LABEL: @shared_until_a_barrier
// CHECK-NEXT: %[[FIRST:.*]] = strew.all_gather %arg0
// CHECK-NEXT: %[[LATER:.*]] = strew.barrier %arg0 : tensor<64x512xf32>
// CHECK-NEXT: %[[SECOND:.*]] = strew.all_gather %[[LATER]]
// CHECK-NEXT: return %[[FIRST]], %[[FIRST]], %[[SECOND]]
func.func @shared_until_a_barrier(%x: !t {strew.sharding = #R_S0})
    -> (!t {strew.sharding = #R_R}, !t {strew.sharding = #R_R}, !t {strew.sharding = #R_R}) {
  %0 = strew.redistribute %x to <@mesh, [replicate, replicate]> : !t
  %1 = strew.redistribute %x to <@mesh, [replicate, replicate]> : !t
  %later = strew.barrier %x : !t
  return %0, %1, %later : !t, !t, !t
}

// The record is followed, though a strategy with no collective exists.
// CHECK-LABEL: @recorded
// CHECK-NEXT: strew.all_gather
// CHECK-NEXT: strew.einsum {{.*}} : (tensor<256x512xf32>) -> tensor<256xf32>
// CHECK-NEXT: strew.local_slice
func.func @recorded(%x: !t {strew.sharding = #R_S0}) -> (tensor<256xf32> {strew.sharding = #R_S0}) {
  %y = strew.einsum "ij->i" %x {strew.operand_shardings = [#R_R], strew.result_shardings = [#R_R]}
      : (!t) -> tensor<256xf32>
  return %y : tensor<256xf32>
}
