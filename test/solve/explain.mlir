// RUN: strew-opt %s --strew-spmd=explain --verify-diagnostics -o /dev/null
// RUN: strew-opt %s --strew-auto-shard='memory-limit=1GiB' | FileCheck %s

strew.mesh @mesh [tp = 4]

!matrix = tensor<256x256xf32>
#rows = #strew.sharding<@mesh, [shard(0)]>

// CHECK-LABEL: @moved
func.func @moved(%x: !matrix {strew.sharding = #rows}) -> !matrix {
  // expected-remark-re @+1 {{all_to_all of 64.0 KiB over tp, from [shard(0)] to [shard(1)], {{.*}} argument 0 is annotated shard(0), but 'strew.redistribute' at {{.*}} asks for shard(1)}}
  %y = strew.redistribute %x to <@mesh, [shard(1)]> : !matrix
  return %y : !matrix
}

// With nothing annotated, only the solver shares the work out.
// CHECK-LABEL: @open
// CHECK: strew.einsum {{.*}} strew.result_shardings = [#strew.sharding<@mesh, [shard({{[01]}})]>]
func.func @open(%x: !matrix, %w: !matrix) -> !matrix {
  %y = strew.matmul %x, %w : (!matrix, !matrix) -> !matrix
  return %y : !matrix
}
