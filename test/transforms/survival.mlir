// Locations and other tools' attributes survive the passes.

// RUN: strew-opt %s --strew-spmd --mlir-print-debuginfo --mlir-print-local-scope | FileCheck %s
// RUN: strew-opt %s --strew-decompose-matmul --strew-propagate --strew-partition --mlir-print-debuginfo --mlir-print-local-scope | FileCheck %s

// CHECK: module attributes {client.module}
// CHECK: func.func @main(
// CHECK-SAME: {client.argument, {{.*}}} loc("x")
// CHECK-SAME: {client.result,
// CHECK-SAME: attributes {client.function,
// CHECK: strew.einsum {{.*}} {client.matmul} {{.*}} loc({{.*}}"model.py":1:1
// CHECK: strew.all_reduce {{.*}} loc({{.*}}"model.py"
// CHECK: linalg.generic {{.*}} {client.tanh}
// CHECK: } -> {{.*}} loc({{.*}}"model.py":2:1
// CHECK: linalg.exp {client.exp} {{.*}} loc({{.*}}"model.py":3:1
// CHECK: tensor.concat {{.*}} {client.cat} {{.*}} loc({{.*}}"model.py":4:1
// CHECK: strew.view {{.*}} {client.collapse} {{.*}} loc({{.*}}"model.py":5:1

#R = #strew.sharding<@mesh, [replicate]>
#S0 = #strew.sharding<@mesh, [shard(0)]>
!x = tensor<2x1024xf32>
!w = tensor<1024x4xf32>
!y = tensor<2x4xf32>

module attributes {client.module} {
  strew.mesh @mesh [tp = 4]
  func.func @main(%x: !x {client.argument, strew.sharding = #R} loc("x"),
                  %w: !w {strew.sharding = #S0})
      -> (tensor<16xf32> {client.result, strew.sharding = #R}) attributes {client.function} {
    %0 = strew.matmul %x, %w {client.matmul} : (!x, !w) -> !y loc("model.py":1:1)
    %1 = math.tanh %0 {client.tanh} : !y loc("model.py":2:1)
    %2 = linalg.exp {client.exp} ins(%1 : !y) outs(%1 : !y) -> !y loc("model.py":3:1)
    %3 = strew.cat %1, %2 dim = 0 {client.cat} : (!y, !y) -> tensor<4x4xf32> loc("model.py":4:1)
    %4 = tensor.collapse_shape %3 [[0, 1]] {client.collapse}
        : tensor<4x4xf32> into tensor<16xf32> loc("model.py":5:1)
    return %4 : tensor<16xf32>
  }
}
