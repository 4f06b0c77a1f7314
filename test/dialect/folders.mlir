// RUN: strew-opt %s --canonicalize --cse | FileCheck %s

strew.mesh @mesh [x = 4]
!t = tensor<8x2xf32>
!z = tensor<8xcomplex<f32>>

// CHECK-LABEL: @identities
// CHECK-NEXT: return %arg0 :
func.func @identities(%x: !t, %skipped: tensor<0xf32>, %empty: tensor<0x2xf32>) -> !t {
  %0 = strew.view %x : (!t) -> !t
  %1 = strew.repeat %0 : (!t) -> !t
  %2 = strew.cat %skipped, %1, %empty dim = 0 : (tensor<0xf32>, !t, tensor<0x2xf32>) -> !t
  %3 = strew.view_as_complex %2 : (!t) -> !z
  %4 = strew.view_as_real %3 : (!z) -> !t
  %5 = strew.view %4 : (!t) -> tensor<16xf32>
  %6 = strew.view %5 : (tensor<16xf32>) -> !t
  %7 = strew.local_slice %6 from <@mesh, [replicate]> to <@mesh, [replicate]> shape 8x2 : (!t) -> !t
  return %7 : !t
}

// CHECK-LABEL: @complex_again
// CHECK-NEXT: return %arg0 :
func.func @complex_again(%z: !z) -> !z {
  %0 = strew.view_as_real %z : (!z) -> !t
  %1 = strew.view_as_complex %0 : (!t) -> !z
  return %1 : !z
}

// CHECK-LABEL: @two_views
// CHECK-NEXT: strew.view %arg0 : (tensor<8x2xf32>) -> tensor<4x4xf32>
// CHECK-NEXT: return
func.func @two_views(%x: !t) -> tensor<4x4xf32> {
  %0 = strew.view %x : (!t) -> tensor<16xf32>
  %1 = strew.view %0 : (tensor<16xf32>) -> tensor<4x4xf32>
  return %1 : tensor<4x4xf32>
}

// The types agree, but the sizes need not.
// CHECK-LABEL: @dynamic_view
// CHECK-NEXT: strew.view %arg0 sizes(%arg1, %arg2)
func.func @dynamic_view(%x: tensor<?x?xf32>, %a: index, %b: index) -> tensor<?x?xf32> {
  %0 = strew.view %x sizes(%a, %b) : (tensor<?x?xf32>) -> tensor<?x?xf32>
  return %0 : tensor<?x?xf32>
}

// CHECK-LABEL: @splats
// CHECK-NEXT: arith.constant dense<1.500000e+00> : tensor<8x2xf32>
// CHECK-NEXT: return
func.func @splats() -> !t {
  %0 = arith.constant dense<1.5> : tensor<4xf32>
  %1 = strew.view %0 : (tensor<4xf32>) -> tensor<2x2xf32>
  %2 = strew.repeat %1 : (tensor<2x2xf32>) -> !t
  return %2 : !t
}

// CHECK-LABEL: @said_twice
// CHECK-NEXT: strew.redistribute
// CHECK-NEXT: strew.stride_order
// CHECK-NEXT: return
func.func @said_twice(%x: !t) -> !t {
  %0 = strew.redistribute %x to <@mesh, [shard(0)]> : !t
  %1 = strew.redistribute %0 to <@mesh, [shard(0)]> : !t
  %2 = strew.stride_order %1 [0, 1] : !t
  %3 = strew.stride_order %2 [0, 1] : !t
  return %3 : !t
}

// CHECK-LABEL: @kept
// CHECK-COUNT-4: strew.redistribute
// CHECK-COUNT-2: strew.barrier
func.func @kept(%x: !t) -> (!t, !t) {
  %0 = strew.redistribute %x to <@mesh, [shard(0)]> : !t
  %1 = strew.redistribute %0 to <@mesh, [shard(1)]> : !t
  %2 = strew.redistribute %1 to <@mesh, [?]> : !t
  %3 = strew.redistribute %2 to <@mesh, [?]> : !t
  %4 = strew.barrier %3 : !t
  %5 = strew.barrier %3 : !t
  return %4, %5 : !t, !t
}
