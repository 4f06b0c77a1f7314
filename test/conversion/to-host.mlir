// RUN: strew-opt %s --split-input-file --strew-spmd --strew-to-host | strew-opt --split-input-file | FileCheck %s

// A transpose and the result's order are strides, and the product writes the caller's buffer.
// CHECK-LABEL: strew_host.entry @strides
// CHECK-DAG: %[[W:.+]] = strew_host.argument 1
// CHECK-DAG: %[[Y:.+]] = strew_host.result 0
// CHECK: strew_host.count_flops %c128
// CHECK: %[[RHS:.+]] = strew_host.view %[[W]][0] sizes [4, 8] strides [1, 4]
// CHECK: %[[TARGET:.+]] = strew_host.view %[[Y]][0] sizes [2, 8] strides [1, 2]
// CHECK-NEXT: strew_host.product %{{.+}}, %[[RHS]] to %[[TARGET]] : <f32>, <f32> to <f32>
// CHECK-NEXT: strew_host.return
func.func @strides(%x: tensor<2x4xf32>, %w: tensor<8x4xf32>)
    -> (tensor<2x8xf32> {strew.stride_order = array<i64: 0, 1>}) {
  %e = tensor.empty() : tensor<4x8xf32>
  %t = linalg.transpose ins(%w : tensor<8x4xf32>) outs(%e : tensor<4x8xf32>) permutation = [1, 0]
  %y = strew.matmul %x, %t : (tensor<2x4xf32>, tensor<4x8xf32>) -> tensor<2x8xf32>
  return %y : tensor<2x8xf32>
}

// -----

// Pointwise ops join a reduction through a reshape and a slice.
// CHECK-LABEL: strew_host.entry @fuses
// CHECK-NOT: strew_host.alloc
// CHECK: strew_host.view %{{.+}}[2] sizes [4, 3] strides [6, 1]
// CHECK: strew_host.stage {{.*}} reductions 1 from(
// CHECK: math.exp
// CHECK-NEXT: arith.mulf
// CHECK-NEXT: arith.addf
// CHECK-NOT: strew_host.kernel
func.func @fuses(%x: tensor<24xf32>) -> tensor<4xf32> {
  %e = math.exp %x : tensor<24xf32>
  %v = strew.view %e : (tensor<24xf32>) -> tensor<4x6xf32>
  %s = tensor.extract_slice %v[0, 2] [4, 3] [1, 1] : tensor<4x6xf32> to tensor<4x3xf32>
  %q = arith.mulf %s, %s : tensor<4x3xf32>
  %z = arith.constant dense<0.0> : tensor<4xf32>
  %y = linalg.reduce { arith.addf } ins(%q : tensor<4x3xf32>) outs(%z : tensor<4xf32>) dimensions = [1]
  return %y : tensor<4xf32>
}

// -----

// CHECK-LABEL: strew_host.entry @barrier
// CHECK: math.exp
// CHECK-NEXT: strew_host.yield
// CHECK: strew_host.barrier
// CHECK: arith.addf
func.func @barrier(%x: tensor<4xf32>, %w: tensor<4xf32>) -> tensor<4xf32> {
  %e = math.exp %x : tensor<4xf32>
  %b = strew.barrier %w : tensor<4xf32>
  %y = arith.addf %e, %b : tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// A partial product is reduced where it lies.
// CHECK-LABEL: strew_host.entry @reduces
// CHECK: %[[Y:.+]] = strew_host.result 0
// CHECK-NOT: strew_host.alloc
// CHECK: strew_host.product
// CHECK-NEXT: %[[SOURCE:.+]] = strew_host.view %[[Y]][0]
// CHECK-NEXT: %[[TARGET:.+]] = strew_host.view %[[Y]][0]
// CHECK-NEXT: strew_host.collective "all_reduce" %[[SOURCE]] to %[[TARGET]]
strew.mesh @mesh [tp = 4]
func.func @reduces(%x: tensor<8x128xf32> {strew.sharding = #strew.sharding<@mesh, [shard(1)]>},
                   %w: tensor<128x16xf32> {strew.sharding = #strew.sharding<@mesh, [shard(0)]>})
    -> (tensor<8x16xf32> {strew.sharding = #strew.sharding<@mesh, [replicate]>}) {
  %y = strew.matmul %x, %w : (tensor<8x128xf32>, tensor<128x16xf32>) -> tensor<8x16xf32>
  return %y : tensor<8x16xf32>
}

// -----

// Heads that are merged after a transpose are written in that order at once.
// CHECK-LABEL: strew_host.entry @merges_heads
// CHECK-NOT: strew_host.copy
// CHECK: strew_host.view %{{.+}}[0] sizes [2, 3, 4] strides [4, 8, 1]
// CHECK-NEXT: strew_host.product
// CHECK-NOT: strew_host.copy
func.func @merges_heads(%p: tensor<2x3x5xf32>, %v: tensor<2x5x4xf32>) -> tensor<3x8xf32> {
  %y = strew.matmul %p, %v : (tensor<2x3x5xf32>, tensor<2x5x4xf32>) -> tensor<2x3x4xf32>
  %e = tensor.empty() : tensor<3x2x4xf32>
  %t = linalg.transpose ins(%y : tensor<2x3x4xf32>) outs(%e : tensor<3x2x4xf32>) permutation = [1, 0, 2]
  %m = strew.view %t : (tensor<3x2x4xf32>) -> tensor<3x8xf32>
  %r = math.tanh %m : tensor<3x8xf32>
  return %r : tensor<3x8xf32>
}
