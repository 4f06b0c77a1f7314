// RUN: strew-opt %s --strew-spmd='hardware=h100 recompute=full' | FileCheck %s

strew.mesh @mesh [x = 2]
#rows = #strew.sharding<@mesh, [shard(0)]>
#columns = #strew.sharding<@mesh, [shard(1)]>
#whole = #strew.sharding<@mesh, [replicate]>
!x = tensor<8192x8192xbf16>

// CHECK-LABEL: func @ring
// CHECK:       strew.start
// CHECK-NEXT:    strew.exchange %arg0, %arg0 {{.*}} sources(8192x8192 at [-4096, 0], 8192x8192 at [4096, 0])
// CHECK:       strew.einsum {{.*}} %arg0, %arg1
// CHECK:       %[[OTHER:.*]] = strew.wait
// CHECK:       strew.einsum {{.*}} %[[OTHER]], %arg1
func.func @ring(%x: !x {strew.sharding = #rows}, %w: !x {strew.sharding = #columns})
    -> (!x {strew.sharding = #columns}) {
  %y = strew.matmul %x, %w : (!x, !x) -> !x
  return %y : !x
}

strew.mesh @nodes [x = 64]
#terms = #strew.sharding<@nodes, [partial(sum)]>
#sums = #strew.sharding<@nodes, [replicate]>

// CHECK-LABEL: func @bucket
// CHECK:       tensor.concat
// CHECK-NEXT:  strew.all_reduce {{.*}} shape 1x8
// CHECK-NOT:   strew.all_reduce
func.func @bucket(%a: tensor<3xf32> {strew.sharding = #terms}, %b: tensor<5xf32> {strew.sharding = #terms})
    -> (tensor<3xf32> {strew.sharding = #sums}, tensor<5xf32> {strew.sharding = #sums}) {
  return %a, %b : tensor<3xf32>, tensor<5xf32>
}

// CHECK-LABEL: func @loss
// CHECK:       scf.for
// CHECK:         strew.einsum {{.*}} -> tensor<64x1000xf32>
// CHECK-NOT:   tensor<512x1000xf32>
func.func @loss(%h: tensor<1024x8xf32> {strew.sharding = #rows},
                %w: tensor<8x1000xf32> {strew.sharding = #whole}) -> tensor<1024xf32> {
  %logits = strew.matmul %h, %w : (tensor<1024x8xf32>, tensor<8x1000xf32>) -> tensor<1024x1000xf32>
  %e = math.exp %logits : tensor<1024x1000xf32>
  %zeros = arith.constant dense<0.0> : tensor<1024xf32>
  %sums = linalg.reduce { arith.addf } ins(%e : tensor<1024x1000xf32>) outs(%zeros : tensor<1024xf32>) dimensions = [1]
  return %sums : tensor<1024xf32>
}
