// RUN: strew-opt %s --split-input-file --verify-diagnostics --strew-spmd --strew-generalize | FileCheck %s

// Ranks multiply bf16 copies, and send their pieces as f32. The sum is rounded once.
// CHECK-LABEL: func.func @product
// CHECK-COUNT-2: arith.extf %{{.*}} : f8E4M3FN to bf16
// CHECK: arith.addf %{{.*}} : f32
// CHECK: strew.all_reduce {{.*}} -> tensor<8x8xf32>
// CHECK: arith.truncf %{{.*}} : f32 to f8E4M3FN
strew.mesh @mesh [tp = 2]
!a = tensor<8x4096xf8E4M3FN>
!b = tensor<4096x8xf8E4M3FN>
!y = tensor<8x8xf8E4M3FN>
func.func @product(%a: !a {strew.sharding = #strew.sharding<@mesh, [shard(1)]>}, %b: !b)
    -> (!y {strew.sharding = #strew.sharding<@mesh, [replicate]>}) {
  %y = strew.matmul %a, %b : (!a, !b) -> !y
  return %y : !y
}

// -----

// expected-error @below {{strew cannot hold elements of type 'f4E2M1FN'; its floats of under 16 bits are f8E4M3FN and f8E5M2}}
func.func @argument(%x: tensor<4xf4E2M1FN>) {
  return
}

// -----

func.func @temporary(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{strew cannot hold elements of type 'f8E8M0FNU'}}
  %scales = arith.truncf %x : tensor<4xf32> to tensor<4xf8E8M0FNU>
  %y = arith.extf %scales : tensor<4xf8E8M0FNU> to tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// expected-error @below {{the parts of a complex number need 16 bits or more}}
func.func @complex(%x: tensor<4xcomplex<f8E5M2>>) {
  return
}

// -----

func.func @rounding(%x: f32) -> f8E5M2 {
  // expected-error @below {{can round to an 8-bit float only to nearest}}
  %y = arith.truncf %x upward : f32 to f8E5M2
  return %y : f8E5M2
}
