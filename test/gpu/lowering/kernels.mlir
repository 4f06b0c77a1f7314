// RUN: strew-opt %s --split-input-file --strew-spmd --strew-to-gpu | FileCheck %s --implicit-check-not=gpu.launch_func

// CHECK-LABEL: strew_host.entry @chain
// CHECK:       gpu.launch_func async [%{{.*}}] @kernels::@map_0 blocks in (%c32, %c1, %c1) threads in (%c256, %c1, %c1)
// CHECK:       llvm.load {{.*}} {alignment = 16 : i64} : !llvm.ptr -> vector<8xbf16>
// CHECK:       llvm.store {{.*}} {alignment = 16 : i64} : vector<8xbf16>
!t = tensor<256x256xbf16>
func.func @chain(%x: !t) -> !t {
  %0 = math.tanh %x : !t
  %1 = arith.mulf %0, %x : !t
  return %1 : !t
}

// -----

// CHECK-LABEL:   strew_host.entry @softmax
// CHECK:         gpu.launch_func async [%{{.*}}] @kernels::@rows_0
// CHECK-COUNT-10: gpu.shuffle xor
!t = tensor<64x512xf32>
func.func @softmax(%x: !t) -> !t {
  %empty = tensor.empty() : !t
  %0 = linalg.softmax dimension(1) ins(%x : !t) outs(%empty : !t) -> !t
  return %0 : !t
}

// -----

// CHECK-LABEL: strew_host.entry @transpose
// CHECK:       gpu.launch_func
// CHECK:       llvm.mlir.global internal @map_0_shared_0() {{.*}} : !llvm.array<1056 x f32>
// CHECK:       gpu.barrier
func.func @transpose(%x: tensor<64x96xf32>) -> tensor<96x64xf32> {
  %empty = tensor.empty() : tensor<96x64xf32>
  %0 = linalg.transpose ins(%x : tensor<64x96xf32>) outs(%empty : tensor<96x64xf32>) permutation = [1, 0]
  return %0 : tensor<96x64xf32>
}

// -----

// CHECK-LABEL: strew_host.entry @long_sum
// CHECK:       gpu.launch_func {{.*}} blocks in (%c512, %c1, %c1)
// CHECK:       gpu.launch_func {{.*}} blocks in (%c1, %c1, %c1)
func.func @long_sum(%x: tensor<16777216xf32>) -> tensor<f32> {
  %zero = arith.constant dense<0.0> : tensor<f32>
  %0 = linalg.reduce { arith.addf } ins(%x : tensor<16777216xf32>) outs(%zero : tensor<f32>) dimensions = [0]
  return %0 : tensor<f32>
}

// -----

// CHECK-LABEL: strew_host.entry @past_the_largest_grid
// CHECK:       gpu.launch_func {{.*}} blocks in (%c2147483647, %c1, %c1)
// CHECK:       %[[GRID:.*]] = gpu.grid_dim x
// CHECK:       scf.for {{.*}} to %c4294967296 step %[[GRID]]
!t = tensor<4398046511104xf32>
func.func @past_the_largest_grid(%x: !t) -> !t {
  %0 = arith.negf %x : !t
  return %0 : !t
}

// -----

// CHECK-LABEL: strew_host.entry @empty
!t = tensor<0x8xf32>
func.func @empty(%x: !t) -> !t {
  %0 = arith.negf %x : !t
  return %0 : !t
}

// -----

// The host does not wait for a scalar that only a kernel needs.
// CHECK-LABEL: strew_host.entry @scale
// CHECK-NOT:   strew_host.load
// CHECK:       gpu.launch_func
// CHECK-NOT:   strew_host.load
!t = tensor<64xf32>
func.func @scale(%x: !t, %variance: tensor<f32>) -> !t {
  %0 = tensor.extract %variance[] : tensor<f32>
  %1 = math.rsqrt %0 : f32
  %2 = tensor.splat %1 : !t
  %3 = arith.mulf %x, %2 : !t
  return %3 : !t
}
