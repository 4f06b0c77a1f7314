// A C program that links only the runtime's shared library runs a compiled model.
// RUN: strew-compile %s -o %t.so
// RUN: embedding %t.so | FileCheck %s --match-full-lines

// CHECK:      rank 0: 0 1 4 9 16
// CHECK-NEXT: rank 1: 0 1 4 9 16

strew.mesh @mesh [x = 2]

func.func @main(%x: tensor<?xf32> {strew.sharding = #strew.sharding<@mesh, [shard(0)]>})
    -> (tensor<?xf32> {strew.sharding = #strew.sharding<@mesh, [replicate]>}) {
  %y = arith.mulf %x, %x : tensor<?xf32>
  return %y : tensor<?xf32>
}
