// RUN: strew-opt %s --strew-spmd=hardware=h100 | strew-opt --strew-spmd=hardware=h100 | FileCheck %s
// RUN: strew-opt %s --strew-spmd='hardware=h100 no-schedule' | FileCheck %s --check-prefix=PLAIN
// RUN: strew-opt %s --strew-spmd | FileCheck %s --check-prefix=PLAIN

// PLAIN-NOT: strew.start

strew.mesh @mesh [dp = 4]
#rows = #strew.sharding<@mesh, [shard(0)]>
#partial = #strew.sharding<@mesh, [partial(sum)]>
#whole = #strew.sharding<@mesh, [replicate]>
!x = tensor<65536x1024xf32>
!w = tensor<1024x1024xf32>

// One product hides a gather, so each starts one product ahead, and no earlier.
// CHECK-LABEL: func @prefetch
// CHECK:       %[[FIRST:.*]] = strew.start
// CHECK-NEXT:    strew.all_gather %arg2
// CHECK:       strew.einsum
// CHECK:       strew.start
// CHECK-NEXT:    strew.all_gather %arg3
// CHECK:       strew.wait %[[FIRST]]
// CHECK-NEXT:  strew.einsum
// CHECK-NEXT:  strew.wait
// CHECK-NEXT:  strew.einsum
func.func @prefetch(%x: !x {strew.sharding = #rows}, %a: !w {strew.sharding = #whole},
                    %b: !w {strew.sharding = #rows}, %c: !w {strew.sharding = #rows})
    -> (!x {strew.sharding = #rows}) {
  %0 = strew.matmul %x, %a : (!x, !w) -> !x
  %1 = strew.matmul %0, %b : (!x, !w) -> !x
  %2 = strew.matmul %1, %c : (!x, !w) -> !x
  return %2 : !x
}

// Only a result needs the sum, so what follows it stays back too.
// CHECK-LABEL: func @gradient
// CHECK:       strew.start
// CHECK-NEXT:    strew.all_reduce
// CHECK:       strew.einsum
// CHECK-NEXT:  strew.wait
// CHECK:       math.tanh
// CHECK:       strew.einsum
func.func @gradient(%x: !x {strew.sharding = #rows}, %a: !w {strew.sharding = #whole},
                    %g: !w {strew.sharding = #partial})
    -> (!x {strew.sharding = #rows}, !w {strew.sharding = #whole}) {
  %sum = strew.redistribute %g to #whole : !w
  %update = math.tanh %sum : !w
  %0 = strew.matmul %x, %a : (!x, !w) -> !x
  %1 = strew.matmul %0, %a : (!x, !w) -> !x
  return %1, %update : !x, !w
}

// CHECK-LABEL: func @barrier
// CHECK-NOT:   strew.start
// CHECK:       strew.barrier
// CHECK-NEXT:  strew.all_gather
func.func @barrier(%x: !x {strew.sharding = #rows}, %a: !w {strew.sharding = #whole},
                   %b: !w {strew.sharding = #rows}) -> (!x {strew.sharding = #rows}) {
  %0 = strew.matmul %x, %a : (!x, !w) -> !x
  %1:2 = strew.barrier %0, %b : !x, !w
  %2 = strew.matmul %1#0, %1#1 : (!x, !w) -> !x
  return %2 : !x
}
