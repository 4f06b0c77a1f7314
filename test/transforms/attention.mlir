// RUN: strew-opt %s --split-input-file --strew-normalize --cse --mlir-print-local-scope | FileCheck %s
// RUN: strew-opt %s --split-input-file --strew-normalize --strew-normalize --cse --mlir-print-local-scope | FileCheck %s

!x = tensor<2x16x8xf32>
!mask = tensor<2x16x16xi1>

// Two layers take over one mask, back to the padding and the positions.
// CHECK-LABEL: @shared
// CHECK-NOT: 16x16
// CHECK: %[[IOTA:.*]] = linalg.generic {{.*}} outs(%{{.*}} : tensor<16xindex>)
// CHECK-NOT: 16x16
// CHECK-COUNT-2: strew.attention {{.*}} with (%[[IOTA]], %[[IOTA]], %arg1) at [{{.*}} -> (d1)>, {{.*}} -> (d2)>, {{.*}} -> (d0, d2)>]
// CHECK-NEXT: ^bb0(%{{.*}}: f32, %[[I:.*]]: index, %[[J:.*]]: index, %[[PRESENT:.*]]: i1):
// CHECK-NEXT: %[[EARLIER:.*]] = arith.cmpi sle, %[[J]], %[[I]]
// CHECK-NEXT: arith.andi %[[EARLIER]], %[[PRESENT]]
func.func @shared(%x: !x, %present: tensor<2x16xi1>) -> !x {
  %causal = tensor.generate {
  ^bb0(%b: index, %i: index, %j: index):
    %isEarlier = arith.cmpi sle, %j, %i : index
    tensor.yield %isEarlier : i1
  } : !mask
  %room = tensor.empty() : !mask
  %keys = linalg.broadcast ins(%present : tensor<2x16xi1>) outs(%room : !mask) dimensions = [1]
  %mask = arith.andi %causal, %keys : !mask
  %hidden = arith.constant 0xFF800000 : f32
  %y:2 = strew.attention %x, %x, %x scale 1.0 with (%mask) at [affine_map<(b, i, j) -> (b, i, j)>]
      : (!x, !x, !x, !mask) -> (!x, tensor<2x16xf32>) {
  ^bb0(%score: f32, %isSeen: i1):
    %masked = arith.select %isSeen, %score, %hidden : f32
    strew.score %masked : f32
  }
  %z:2 = strew.attention %y#0, %x, %x scale 1.0 with (%mask) at [affine_map<(b, i, j) -> (b, i, j)>]
      : (!x, !x, !x, !mask) -> (!x, tensor<2x16xf32>) {
  ^bb0(%score: f32, %isSeen: i1):
    %masked = arith.select %isSeen, %score, %hidden : f32
    strew.score %masked : f32
  }
  return %z#0 : !x
}

// -----

!q = tensor<6x4x8xf32>
!kv = tensor<6x5x8xf32>

// Heads share their keys again, and a bias for each head is split as the queries are. What is
// linear in the length, as that exponential is, stays outside.
// CHECK-LABEL: @repeated
// CHECK-NOT: linalg.broadcast
// CHECK: math.exp
// CHECK: %[[Y:.*]], %{{.*}} = strew.attention %{{.*}}, %arg1, %arg1 {{.*}} -> (d0, d1, d3)>]
// CHECK-SAME: (tensor<2x3x4x8xf32>, tensor<2x5x8xf32>, tensor<2x5x8xf32>, tensor<2x3x5xf32>)
// CHECK: strew.view %[[Y]] {{.*}} tensor<6x4x8xf32>
func.func @repeated(%q: !q, %shared: tensor<2x5x8xf32>, %logs: tensor<6x5xf32>) -> !q {
  %room = tensor.empty() : tensor<2x3x5x8xf32>
  %wide = linalg.broadcast ins(%shared : tensor<2x5x8xf32>) outs(%room : tensor<2x3x5x8xf32>) dimensions = [1]
  %k = tensor.collapse_shape %wide [[0, 1], [2], [3]] : tensor<2x3x5x8xf32> into !kv
  %bias = math.exp %logs : tensor<6x5xf32>
  %y:2 = strew.attention %q, %k, %k scale 1.0 with (%bias) at [affine_map<(h, i, j) -> (h, j)>]
      : (!q, !kv, !kv, tensor<6x5xf32>) -> (!q, tensor<6x4xf32>) {
  ^bb0(%score: f32, %shift: f32):
    %sum = arith.addf %score, %shift : f32
    strew.score %sum : f32
  }
  return %y#0 : !q
}

// -----

!q = tensor<6x4x8xf32>
!kv = tensor<6x5x8xf32>

// Heads that take turns form no groups.
// CHECK-LABEL: @in_turns
// CHECK: strew.attention {{.*}} (tensor<6x4x8xf32>, tensor<6x5x8xf32>, tensor<6x5x8xf32>)
func.func @in_turns(%q: !q, %shared: tensor<2x5x8xf32>) -> !q {
  %k = strew.repeat %shared : (tensor<2x5x8xf32>) -> !kv
  %y:2 = strew.attention %q, %k, %k scale 1.0 : (!q, !kv, !kv) -> (!q, tensor<6x4xf32>) {
  ^bb0(%score: f32):
    strew.score %score : f32
  }
  return %y#0 : !q
}

// -----

!x = tensor<4x8xf32>

// A slice moves to what the bias is made of, and shifts the positions.
// CHECK-LABEL: @sliced
// CHECK-NOT: 9x9
// CHECK: tensor.extract_slice %arg1[2] [4] [1]
// CHECK-NOT: 9x9
// CHECK: strew.attention
// CHECK: %[[FIVE:.*]] = arith.constant 5 : index
// CHECK: arith.addi %{{.*}}, %[[FIVE]]
func.func @sliced(%x: !x, %slopes: tensor<9xf32>) -> !x {
  %room = tensor.empty() : tensor<9x9xf32>
  %all = linalg.generic {indexing_maps = [affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i, j)>],
                         iterator_types = ["parallel", "parallel"]}
      ins(%slopes : tensor<9xf32>) outs(%room : tensor<9x9xf32>) {
  ^bb0(%slope: f32, %unused: f32):
    %i = linalg.index 0 : index
    %whole = arith.index_cast %i : index to i32
    %real = arith.sitofp %whole : i32 to f32
    %product = arith.mulf %real, %slope : f32
    linalg.yield %product : f32
  } -> tensor<9x9xf32>
  %bias = tensor.extract_slice %all[5, 2] [4, 4] [1, 1] : tensor<9x9xf32> to tensor<4x4xf32>
  %y:2 = strew.attention %x, %x, %x scale 1.0 with (%bias) at [affine_map<(i, j) -> (i, j)>]
      : (!x, !x, !x, tensor<4x4xf32>) -> (!x, tensor<4xf32>) {
  ^bb0(%score: f32, %shift: f32):
    %sum = arith.addf %score, %shift : f32
    strew.score %sum : f32
  }
  return %y#0 : !x
}
