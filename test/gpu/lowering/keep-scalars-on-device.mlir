// RUN: strew-opt %s --strew-spmd --strew-to-host=cuda --strew-keep-scalars-on-device | FileCheck %s

// CHECK-NOT: strew_host.load
// CHECK:     strew_host.kernel
// CHECK:       strew_host.load
// CHECK:       math.rsqrt
// CHECK:       strew_host.stage
!t = tensor<64xf32>
func.func @main(%x: !t, %variance: tensor<f32>) -> !t {
  %0 = tensor.extract %variance[] : tensor<f32>
  %1 = math.rsqrt %0 : f32
  %2 = tensor.splat %1 : !t
  %3 = arith.mulf %x, %2 : !t
  return %3 : !t
}
