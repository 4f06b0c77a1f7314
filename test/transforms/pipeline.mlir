// RUN: strew-opt %s --strew-normalize --strew-microbatch="axis=pp microbatches=2" | FileCheck %s --check-prefix=ONE
// RUN: strew-opt %s --strew-spmd="pipeline=pp microbatches=2" | strew-opt | FileCheck %s

// ONE: strew.mesh @mesh [pp = 1]
// ONE: tensor.extract_slice %arg0{{.*}} to tensor<4x8xf32>
// ONE: pipeline.ends_stage
// ONE: pipeline.combines = 0

// CHECK: strew.mesh @mesh [pp = 2]
// CHECK: %arg1: tensor<?x8xf32> {{.*}}[on(0)]{{.*}}, %arg2: tensor<?x8xf32> {{.*}}[on(1)]
// CHECK: scf.if
// CHECK: strew.einsum
// CHECK: strew.exchange {{.*}} over ["pp"] from <@mesh, [on(0)]> to <@mesh, [on(1)]> shape 4x8
// CHECK: strew.einsum
// CHECK: strew.exchange {{.*}} from <@mesh, [on(0)]> to <@mesh, [on(1)]> shape 4x8
// CHECK: } else {
// CHECK: strew.exchange {{.*}} from <@mesh, [on(0)]> to <@mesh, [on(1)]> shape 4x8
// CHECK: strew.einsum
strew.mesh @mesh [pp = 2]
func.func @main(%x: tensor<8x8xf32>, %a: tensor<8x8xf32>, %b: tensor<8x8xf32>) -> tensor<8xf32> {
  %h = strew.matmul %x, %a : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  %marked = strew.stage %h : tensor<8x8xf32>
  %y = strew.matmul %marked, %b : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  %zeros = arith.constant dense<0.0> : tensor<8xf32>
  %sums = linalg.reduce { arith.addf } ins(%y : tensor<8x8xf32>) outs(%zeros : tensor<8xf32>) dimensions = [0]
  return %sums : tensor<8xf32>
}
