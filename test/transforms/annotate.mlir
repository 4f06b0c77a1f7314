// RUN: strew-opt %s --strew-annotate='mesh=dp=2,tp=4 arg={0=shard(0), replicate} arg={2=shard(0, groups = 2), R} result={0=S(1), ?}' | FileCheck %s
// RUN: strew-opt %s --strew-annotate='entry=other' | FileCheck %s --check-prefix=OTHER
// RUN: not strew-opt %s --strew-annotate='entry=absent' 2>&1 | FileCheck %s --check-prefix=ABSENT
// RUN: not strew-opt %s --strew-annotate='arg={0=R}' 2>&1 | FileCheck %s --check-prefix=MESHLESS

// CHECK: strew.mesh @mesh [dp = 2, tp = 4]
// CHECK-NEXT: func.func @main(
// CHECK-SAME: %arg0: tensor<8x4xf32> {strew.sharding = #strew.sharding<@mesh, [shard(0), replicate]>},
// CHECK-SAME: %arg1: tensor<4xf32>,
// CHECK-SAME: %arg2: tensor<4xf32> {strew.sharding = #strew.sharding<@mesh, [shard(0, groups = 2), replicate]>})
// CHECK-SAME: -> (tensor<8x4xf32> {strew.sharding = #strew.sharding<@mesh, [shard(1), ?]>})
// CHECK: func.func private @callee
// CHECK-NOT: @other
// CHECK-NOT: ml_program

// OTHER-NOT: @main
// OTHER: func.func @other

// ABSENT: there is no such function; the program has main, callee, other
// MESHLESS: the program has no mesh; give one

func.func @main(%x: tensor<8x4xf32>, %open: tensor<4xf32>, %unused: tensor<4xf32>)
    -> tensor<8x4xf32> {
  %y = call @callee(%x) : (tensor<8x4xf32>) -> tensor<8x4xf32>
  return %y : tensor<8x4xf32>
}

func.func @callee(%x: tensor<8x4xf32>) -> tensor<8x4xf32> {
  return %x : tensor<8x4xf32>
}

func.func private @other() {
  return
}

ml_program.global private mutable @seed(dense<0> : tensor<i64>) : tensor<i64>
