// RUN: strew-opt %s --strew-spmd | FileCheck %s --check-prefix=NONE
// RUN: strew-opt %s --strew-spmd=recompute=none | FileCheck %s --check-prefix=GATHERS
// RUN: strew-opt %s --strew-spmd=recompute=full | strew-opt --strew-spmd | FileCheck %s --check-prefix=FULL
// RUN: not strew-opt %s --strew-spmd=recompute=some 2>&1 | FileCheck %s --check-prefix=WRONG

// NONE-NOT: strew.recomputed
// WRONG: error: --recompute=some: expected auto, none, selective or full

// GATHERS:     strew.barrier {{.*}}pause
// GATHERS-NOT: strew.einsum {{.*}}strew.recomputed
// GATHERS:     strew.all_gather {{.*}}strew.recomputed
// GATHERS-NOT: strew.einsum {{.*}}strew.recomputed

// The first layer's result is the second's input, and stays. What lies within it is made again.
// FULL:     %[[INPUT:.*]] = strew.einsum {{.*}} %arg3
// FULL:     strew.barrier {{.*}}pause
// FULL:     strew.einsum {{.*}} %[[INPUT]]
// FULL:     strew.all_gather {{.*}}strew.recomputed
// FULL:     strew.einsum {{.*}} %arg0, {{.*}}strew.recomputed
// FULL-NOT: strew.recomputed

strew.mesh @mesh [dp = 4]
#rows = #strew.sharding<@mesh, [shard(0)]>
#whole = #strew.sharding<@mesh, [replicate]>
!x = tensor<4096x64xf32>
!w = tensor<64x64xf32>

func.func @main(%x: !x {strew.sharding = #rows}, %a: !w {strew.sharding = #rows},
                %b: !w {strew.sharding = #whole}, %c: !w {strew.sharding = #whole},
                %g: !x {strew.sharding = #rows, strew.late})
    -> (!x {strew.sharding = #rows}, !x {strew.sharding = #rows, strew.late}) {
  %h = strew.matmul %x, %a : (!x, !w) -> !x loc("layers.0.up/linear"("model.py":1:0))
  %i = strew.matmul %h, %c : (!x, !w) -> !x loc("layers.0.down/linear"("model.py":2:0))
  %y = strew.matmul %i, %b : (!x, !w) -> !x loc("layers.1.up/linear"("model.py":1:0))
  %0 = strew.einsum "ab,ab->ab" %g, %i : (!x, !x) -> !x
  %1 = strew.matmul %0, %a : (!x, !w) -> !x
  %2 = strew.einsum "ab,ab->ab" %1, %h : (!x, !x) -> !x
  return %y, %2 : !x, !x
}
