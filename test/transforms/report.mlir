// RUN: strew-opt %s --strew-propagate --strew-partition --strew-report -o /dev/null 2>&1 \
// RUN:   | FileCheck %s --check-prefixes=CHECK,CAUSE
// RUN: strew-opt %s --strew-spmd | strew-opt --strew-report -o /dev/null 2>&1 \
// RUN:   | FileCheck %s --implicit-check-not=annotated
// RUN: not strew-opt %s --strew-report 2>&1 | FileCheck %s --check-prefix=EARLY
// RUN: strew-opt %s --strew-propagate=explain-choices -o /dev/null 2>&1 \
// RUN:   | FileCheck %s --check-prefix=CHOICE
// RUN: strew-opt %s --strew-spmd --mlir-print-ir-after-all -o /dev/null 2>&1 \
// RUN:   | FileCheck %s --check-prefix=STORY

strew.mesh @mesh [tp = 4]

// CHECK: @main on mesh [tp = 4]
// CHECK: 1 all_reduce tp 4 256 B 1 {{.*}} [partial(sum)] [replicate]
// CAUSE: 1: on tp, argument 0 is annotated shard(1), {{.*}} but result 0 is annotated replicate
// CHECK: the busiest rank: 131072 matmul flops

// EARLY: error: this is no local program: run --strew-partition first

// CHOICE: remark: [shard(1)] [shard(0)] -> [partial(sum)] is chosen: {{[0-9.]+}} us
// CHOICE: note: {{.*}} would take {{[0-9.]+}} us

// STORY: (strew-normalize)
// STORY: strew.einsum
// STORY: (strew-fold-view-matmul)
// STORY: (strew-propagate)
// STORY: strew.result_shardings
// STORY: (strew-partition)
// STORY: strew.all_reduce
func.func @main(%x: tensor<8x4096xf32> {strew.sharding = #strew.sharding<@mesh, [shard(1)]>},
                %w: tensor<4096x8xf32>)
    -> (tensor<8x8xf32> {strew.sharding = #strew.sharding<@mesh, [replicate]>}) {
  %y = strew.matmul %x, %w : (tensor<8x4096xf32>, tensor<4096x8xf32>) -> tensor<8x8xf32>
  return %y : tensor<8x8xf32>
}
