// RUN: strew-opt %s --strew-fit-target=memory-limit=1MiB | FileCheck %s
// RUN: strew-opt %s --strew-fit-target='cuda hardware=h100 memory-limit=1MiB' | FileCheck %s
// RUN: not strew-opt %s --strew-fit-target=memory-limit=100KiB 2>&1 | FileCheck %s --check-prefix=TIGHT

strew.mesh @mesh [dp = 4]

// The argument and the result take 1 MiB each, so only a quarter of them fits.
// CHECK: func.func @main(%arg0: tensor<{{256x256|1024x64}}xf32>
// CHECK-SAME: strew.memory_limit = 1048576
// TIGHT: error: {{.*}}524288 bytes
func.func @main(%x: tensor<1024x256xf32>) -> tensor<1024x256xf32> {
  %y = math.exp %x : tensor<1024x256xf32>
  return %y : tensor<1024x256xf32>
}
