// RUN: strew-opt %s --strew-auto-shard | FileCheck %s --check-prefix=FREE
// RUN: strew-opt %s --strew-auto-shard=memory-limit=4MiB | FileCheck %s --check-prefix=TIGHT
// RUN: strew-opt %s --strew-auto-shard='memory-limit=1GiB reserve=1073741824' \
// RUN:   | FileCheck %s --check-prefix=TIGHT
// RUN: not strew-opt %s --strew-auto-shard=memory-limit=1 2>&1 | FileCheck %s --check-prefix=NONE
// RUN: strew-opt %s --strew-auto-shard='memory-limit=4MiB explain-choices' -o /dev/null 2>&1 \
// RUN:   | FileCheck %s --check-prefix=TRIED

strew.mesh @mesh [dp = 4]

#rows = #strew.sharding<@mesh, [shard(0)]>

// A whole weight saves all communication, but takes 4 MiB.
// FREE: %arg1: tensor<1024x1024xf32> {strew.sharding = #strew.sharding<@mesh, [replicate]>}
// TIGHT: %arg1: tensor<1024x1024xf32> {strew.sharding = #strew.sharding<@mesh, [shard({{[01]}})]>}
// NONE: error: no plan fits in 1 bytes a rank, the memory limit; the least that one needs is
// TRIED: remark: plan 1 takes {{.*}} and 4.{{[0-9]}} MiB
// TRIED: remark: plan 2 takes
func.func @main(%x: tensor<256x1024xf32> {strew.sharding = #rows}, %w: tensor<1024x1024xf32>)
    -> (tensor<256x1024xf32> {strew.sharding = #rows}) {
  %y = strew.matmul %x, %w : (tensor<256x1024xf32>, tensor<1024x1024xf32>) -> tensor<256x1024xf32>
  return %y : tensor<256x1024xf32>
}
