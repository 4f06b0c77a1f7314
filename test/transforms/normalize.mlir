// RUN: strew-opt %s --strew-normalize > %t.mlir
// RUN: FileCheck %s < %t.mlir
// RUN: strew-opt %t.mlir --strew-normalize | FileCheck %s

strew.mesh @mesh [x = 2]
!t = tensor<4x6xf32>

// CHECK-LABEL: @reshapes
// CHECK-NEXT: %[[FLAT:.*]] = strew.view %arg0 : (tensor<4x6xf32>) -> tensor<24xf32>
// CHECK-NEXT: strew.view %arg0 : (tensor<4x6xf32>) -> tensor<4x2x3xf32>
// A view that both merges and divides dimensions becomes two, and shares the first.
// CHECK-NEXT: strew.view %[[FLAT]] : (tensor<24xf32>) -> tensor<3x8xf32>
// CHECK-NEXT: return
func.func @reshapes(%x: !t) -> (tensor<24xf32>, tensor<4x2x3xf32>, tensor<3x8xf32>) {
  %0 = tensor.collapse_shape %x [[0, 1]] : !t into tensor<24xf32>
  %1 = tensor.expand_shape %x [[0], [1, 2]] output_shape [4, 2, 3] : !t into tensor<4x2x3xf32>
  %shape = arith.constant dense<[3, 8]> : tensor<2xindex>
  %2 = tensor.reshape %x(%shape) : (!t, tensor<2xindex>) -> tensor<3x8xf32>
  return %0, %1, %2 : tensor<24xf32>, tensor<4x2x3xf32>, tensor<3x8xf32>
}

// CHECK-LABEL: @cat
// CHECK-NEXT: tensor.concat dim(1) %arg0, %arg0 :
func.func @cat(%x: !t, %skipped: tensor<0xf32>) -> tensor<4x12xf32> {
  %y = strew.cat %x, %skipped, %x dim = -1 : (!t, tensor<0xf32>, !t) -> tensor<4x12xf32>
  return %y : tensor<4x12xf32>
}

// CHECK-LABEL: @repeat
// CHECK: linalg.broadcast ins(%arg0 : tensor<4x6xf32>) outs(%{{.*}} : tensor<4x3x6xf32>)
// CHECK-NEXT: strew.view %{{.*}} -> tensor<4x18xf32>
func.func @repeat(%x: !t) -> tensor<4x18xf32> {
  %y = strew.repeat %x : (!t) -> tensor<4x18xf32>
  return %y : tensor<4x18xf32>
}

// CHECK-LABEL: @elementwise
// CHECK: linalg.generic
// CHECK: math.exp %{{.*}} : f32
func.func @elementwise(%x: !t) -> !t {
  %y = math.exp %x : !t
  return %y : !t
}

// CHECK-LABEL: @splats
// CHECK-NOT: dense
// CHECK-COUNT-2: linalg.fill
func.func @splats(%s: f32) -> (!t, !t) {
  %0 = arith.constant dense<2.0> : !t
  %1 = tensor.splat %s : !t
  return %0, %1 : !t, !t
}

// CHECK-LABEL: @softmax
// CHECK-NOT: linalg.softmax
// CHECK: arith.max
// CHECK: math.exp
// CHECK: arith.addf
// CHECK: arith.divf
func.func @softmax(%x: !t) -> !t {
  %y = linalg.softmax dimension(1) ins(%x : !t) outs(%x : !t) -> !t
  return %y : !t
}

// CHECK-LABEL: @unread_outs
// CHECK-NEXT: %[[EMPTY:.*]] = tensor.empty
// CHECK-NEXT: outs(%[[EMPTY]] :
func.func @unread_outs(%x: !t, %other: !t) -> !t {
  %y = linalg.exp ins(%x : !t) outs(%other : !t) -> !t
  return %y : !t
}

// CHECK-LABEL: @calls
// CHECK-NEXT: strew.redistribute %arg0 to <@mesh, [shard(0)]>
// CHECK-NEXT: strew.view
// CHECK-NEXT: strew.redistribute %{{.*}} to <@mesh, [replicate]>
// CHECK-NOT: @callee
func.func @calls(%x: !t) -> tensor<24xf32> {
  %y = call @callee(%x) : (!t) -> tensor<24xf32>
  return %y : tensor<24xf32>
}

func.func private @callee(%x: !t {strew.sharding = #strew.sharding<@mesh, [shard(0)]>})
    -> tensor<24xf32> {
  %y = strew.view %x {strew.sharding = #strew.sharding<@mesh, [replicate]>} : (!t) -> tensor<24xf32>
  return %y : tensor<24xf32>
}
