// RUN: strew-opt %s --split-input-file --strew-spmd --strew-to-host --strew-group-rows --strew-tile-chains | FileCheck %s

!qkv = tensor<4x1024x32xf32>
!scores = tensor<4x1024x1024xf32>

// CHECK-LABEL: strew_host.entry @attention
// CHECK: strew_host.worker_count
// CHECK: strew_host.parallel %c32
// CHECK: scf.for
// CHECK: sizes [64, 1024] strides [1024, 1]
// CHECK-NEXT: strew_host.product
// CHECK: strew_host.kernel rows 2
// CHECK: sizes [64, 32] strides [32, 1]
// CHECK-NEXT: strew_host.product
func.func @attention(%q: !qkv, %k: !qkv, %v: !qkv) -> !qkv {
  %s = strew.einsum "bsd,btd->bst" %q, %k : (!qkv, !qkv) -> !scores
  %p = linalg.softmax dimension(2) ins(%s : !scores) outs(%s : !scores) -> !scores
  %y = strew.matmul %p, %v : (!scores, !qkv) -> !qkv
  return %y : !qkv
}

// -----

!qkv = tensor<4x1024x32xf32>
!scores = tensor<4x1024x1024xf32>

// The softmax runs down columns, so no tile of rows can do without the others.
// CHECK-LABEL: strew_host.entry @columns
// CHECK-NOT: strew_host.parallel
func.func @columns(%q: !qkv, %k: !qkv, %v: !qkv) -> !qkv {
  %s = strew.einsum "bsd,btd->bst" %q, %k : (!qkv, !qkv) -> !scores
  %p = linalg.softmax dimension(1) ins(%s : !scores) outs(%s : !scores) -> !scores
  %y = strew.matmul %p, %v : (!scores, !qkv) -> !qkv
  return %y : !qkv
}

// -----

!qkv = tensor<4x1024x32xf32>
!scores = tensor<4x1024x1024xf32>

// CHECK-LABEL: strew_host.entry @used_again
// CHECK-NOT: strew_host.parallel
func.func @used_again(%q: !qkv, %k: !qkv, %v: !qkv) -> !qkv {
  %s = strew.einsum "bsd,btd->bst" %q, %k : (!qkv, !qkv) -> !scores
  %p = math.tanh %s : !scores
  %y = strew.matmul %p, %v : (!scores, !qkv) -> !qkv
  %z = strew.einsum "bst,bsd->btd" %p, %y : (!scores, !qkv) -> !qkv
  return %z : !qkv
}

// -----

!qkv = tensor<4x1024x32xf32>
!scores = tensor<4x1024x1024xf32>
#each = affine_map<(b, s, t) -> (b, s, t)>

// Scores that the mask hides in all rows of a tile are not computed.
// CHECK-LABEL: strew_host.entry @causal
// CHECK: strew_host.parallel
// CHECK: sizes [64, %{{.*}}] strides [1024, 1]
// CHECK-NEXT: strew_host.product
func.func @causal(%q: !qkv, %k: !qkv, %v: !qkv) -> !qkv {
  %low = arith.constant 0xFF800000 : f32
  %s = strew.einsum "bsd,btd->bst" %q, %k : (!qkv, !qkv) -> !scores
  %m = linalg.generic {indexing_maps = [#each], iterator_types = ["parallel", "parallel", "parallel"]}
      outs(%s : !scores) {
  ^bb0(%score: f32):
    %i = linalg.index 1 : index
    %j = linalg.index 2 : index
    %seen = arith.cmpi ule, %j, %i : index
    %r = arith.select %seen, %score, %low : f32
    linalg.yield %r : f32
  } -> !scores
  %p = linalg.softmax dimension(2) ins(%m : !scores) outs(%m : !scores) -> !scores
  %y = strew.matmul %p, %v : (!scores, !qkv) -> !qkv
  return %y : !qkv
}
