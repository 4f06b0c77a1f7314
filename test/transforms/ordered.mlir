// RUN: strew-opt %s --strew-spmd | FileCheck %s --implicit-check-not=strew.all_
// RUN: strew-opt %s --strew-propagate | strew-opt --strew-spmd | FileCheck %s --implicit-check-not=strew.all_

strew.mesh @mesh [tp = 4]
#rows = #strew.sharding<@mesh, [shard(0)]>
#columns = #strew.sharding<@mesh, [shard(1)]>
!t = tensor<8x65536xbf16>

// CHECK-LABEL: @other_dimensions_are_free
// CHECK: strew.scan sum %arg0 dim 1 : tensor<2x65536xbf16>
// CHECK: strew.sort %{{.*}} dim 1 : tensor<2x65536xbf16>
// CHECK: strew.top_k %{{.*}} dim 1 : tensor<2x65536xbf16> -> tensor<2x3xbf16>, tensor<2x3xi64>
func.func @other_dimensions_are_free(%x: !t {strew.sharding = #rows}) -> tensor<8x3xi64> {
  %sums = strew.scan sum %x dim 1 : !t
  %sorted = strew.sort %sums dim 1 : !t
  %best, %where = strew.top_k %sorted dim 1 : !t -> tensor<8x3xbf16>, tensor<8x3xi64>
  return %where : tensor<8x3xi64>
}

// Each rank sends one total for each row, as an f32.
// CHECK-LABEL: @totals
// CHECK: strew.scan sum %{{.*}} dim 1 : tensor<8x16384xf32>
// CHECK: strew.all_gather {{.*}} -> tensor<4x8x1x1xi32>
func.func @totals(%x: !t {strew.sharding = #columns}) -> !t {
  %sums = strew.scan sum %x dim 1 : !t
  return %sums : !t
}

// CHECK-LABEL: @candidates
// CHECK: strew.top_k %arg0 dim 1 : tensor<8x16384xbf16>
// CHECK: strew.all_gather {{.*}} -> tensor<4x8x3x2xi32>
// CHECK: strew.sort {{.*}} : tensor<8x12xbf16>, tensor<8x12xi64>
func.func @candidates(%x: !t {strew.sharding = #columns}) -> tensor<8x3xi64> {
  %best, %where = strew.top_k %x dim 1 : !t -> tensor<8x3xbf16>, tensor<8x3xi64>
  return %where : tensor<8x3xi64>
}

// CHECK-LABEL: @a_sort_needs_whole_rows
// CHECK: strew.all_to_all
// CHECK: strew.sort %{{.*}} dim 1 : tensor<2x65536xbf16>
func.func @a_sort_needs_whole_rows(%x: !t {strew.sharding = #columns}) -> !t {
  %sorted = strew.sort %x dim 1 : !t
  return %sorted : !t
}
