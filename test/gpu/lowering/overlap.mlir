// RUN: strew-opt %s --strew-spmd=hardware=h100 --strew-to-gpu | strew-opt | FileCheck %s
// RUN: strew-opt %s --strew-spmd=hardware=h100 --strew-to-host=cuda --strew-overlap-collectives | FileCheck %s --check-prefix=ALONE

// ALONE:     %[[FIRST:.*]] = strew_cuda.nccl async
// ALONE:     strew_cuda.await %[[FIRST]]
// ALONE:     %[[SECOND:.*]] = strew_cuda.nccl async
// ALONE:     strew_host.product
// ALONE:     strew_cuda.await %[[SECOND]]
// ALONE:     strew_host.product
// ALONE-NOT: strew_host.in_flight

strew.mesh @mesh [dp = 4]
#rows = #strew.sharding<@mesh, [shard(0)]>
!x = tensor<4096x64xf32>
!w = tensor<64x64xf32>

// A gather branches off where the schedule starts it, and joins where that waits for it.
// CHECK-LABEL: strew_host.entry @prefetch
// CHECK:       %[[FIRST:.*]] = strew_cuda.nccl async
// CHECK-NEXT:    strew_host.collective "all_gather"
// CHECK:       %[[READY:.*]] = gpu.wait async [%{{.*}}, %[[FIRST]]]
// CHECK:       %[[SECOND:.*]] = strew_cuda.nccl async[%[[READY]]]
// CHECK:       %[[PRODUCT:.*]] = strew_cuda.cublas async[%[[READY]]]
// CHECK:       %[[THIRD:.*]] = strew_cuda.nccl async[%[[PRODUCT]]]
// CHECK:       gpu.wait async [%[[PRODUCT]], %[[SECOND]]]
// CHECK:       strew_cuda.cublas
// CHECK:       gpu.wait async [%{{.*}}, %[[THIRD]]]
// CHECK:       strew_cuda.cublas
func.func @prefetch(%x: !x {strew.sharding = #rows}, %a: !w {strew.sharding = #rows},
                    %b: !w {strew.sharding = #rows}, %c: !w {strew.sharding = #rows})
    -> (!x {strew.sharding = #rows}) {
  %0 = strew.redistribute %a to <@mesh, [replicate]> : !w
  %1 = strew.matmul %x, %0 : (!x, !w) -> !x
  %2 = strew.redistribute %b to <@mesh, [replicate]> : !w
  %3 = strew.matmul %1, %2 : (!x, !w) -> !x
  %4 = strew.redistribute %c to <@mesh, [replicate]> : !w
  %5 = strew.matmul %3, %4 : (!x, !w) -> !x
  return %5 : !x
}

// CHECK-LABEL: strew_host.entry @barrier
// CHECK:       strew_cuda.cublas
// CHECK:       strew_host.barrier
// CHECK:       strew_cuda.nccl
func.func @barrier(%x: !x {strew.sharding = #rows},
                   %a: !w {strew.sharding = #strew.sharding<@mesh, [replicate]>},
                   %b: !w {strew.sharding = #rows}) -> (!x {strew.sharding = #rows}) {
  %0 = strew.matmul %x, %a : (!x, !w) -> !x
  %1:2 = strew.barrier %0, %b : !x, !w
  %2 = strew.redistribute %1#1 to <@mesh, [replicate]> : !w
  %3 = strew.matmul %1#0, %2 : (!x, !w) -> !x
  return %3 : !x
}
