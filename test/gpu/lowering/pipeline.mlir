// RUN: strew-opt %s --strew-spmd --strew-gpu-pipeline | FileCheck %s
// RUN: strew-opt %s --strew-spmd --strew-to-gpu --strew-assemble-kernels | FileCheck %s
// RUN: strew-opt %s --strew-spmd --strew-gpu-pipeline=chip=sm_90 | FileCheck %s --check-prefix=HOPPER
// RUN: strew-compile %s --target=cuda:sm_90 --emit=ptx -o - | FileCheck %s --check-prefix=PTX

// CHECK:      gpu.launch_func async
// CHECK:      gpu.binary @kernels
// CHECK-SAME:   chip = "sm_80"{{[^>]*}}>, bin = "\7FELF
// CHECK-SAME:   chip = "sm_90"{{[^>]*}}>, bin = "\7FELF
// CHECK-SAME:   chip = "sm_90"{{[^>]*}}>, assembly = "//

// HOPPER-NOT: sm_80
// HOPPER:     chip = "sm_90"

// PTX: .target sm_90
// PTX: .visible .entry map_0(
// PTX: ld.global.nc.v4.b32
// PTX: st.global.v4.b32
func.func @main(%x: tensor<4096xf32>) -> tensor<4096xf32> {
  %0 = math.exp %x : tensor<4096xf32>
  return %0 : tensor<4096xf32>
}
