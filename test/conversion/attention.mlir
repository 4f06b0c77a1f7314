// RUN: strew-opt %s --strew-spmd --strew-generalize | FileCheck %s --implicit-check-not=1031x1031
// RUN: strew-opt %s --strew-spmd --strew-to-host --strew-group-rows --strew-tile-chains | FileCheck %s --check-prefix=CPU

!x = tensor<4x1031x32xf32>
!mask = tensor<1031x1031xi1>

// Three tiles, of which the last starts one row early. The flops are those of the whole op.
// CHECK: %[[FLOPS:.*]] = arith.constant 544236032 : index
// CHECK: strew_host.count_flops %[[FLOPS]]
// CHECK: scf.for %{{.*}} = %c0{{.*}} to %c3
// CHECK: %[[START:.*]] = arith.minsi %{{.*}}, %c687
// CHECK: tensor.extract_slice %arg0[0, %[[START]], 0] [4, 344, 32]
// CHECK: math.exp
// CHECK: tensor.insert_slice {{.*}}[0, %[[START]], 0] [4, 344, 32]

// The first product leaves out the columns that the causal term of the mask hides.
// CPU: strew_host.parallel
// CPU: %[[KEYS:.*]] = strew_host.view {{.*}} sizes [32, %{{.*}}] strides [1, 32]
// CPU: strew_host.product %{{.*}}, %[[KEYS]]
func.func @main(%x: !x, %present: tensor<1031xi1>) -> !x {
  %causal = tensor.generate {
  ^bb0(%i: index, %j: index):
    %isEarlier = arith.cmpi sle, %j, %i : index
    tensor.yield %isEarlier : i1
  } : !mask
  %y:2 = strew.attention %x, %x, %x scale 0.125 with (%causal, %present)
      at [affine_map<(h, i, j) -> (i, j)>, affine_map<(h, i, j) -> (j)>]
      : (!x, !x, !x, !mask, tensor<1031xi1>) -> (!x, tensor<4x1031xf32>) {
  ^bb0(%score: f32, %isEarlier: i1, %isPresent: i1):
    %hidden = arith.constant 0xFF800000 : f32
    %isSeen = arith.andi %isPresent, %isEarlier : i1
    %masked = arith.select %isSeen, %score, %hidden : f32
    strew.score %masked : f32
  }
  return %y#0 : !x
}
