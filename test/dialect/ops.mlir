// RUN: strew-opt %s > %t.mlir
// RUN: FileCheck %s < %t.mlir
// RUN: strew-opt %s --mlir-print-op-generic | strew-opt | diff - %t.mlir
// RUN: strew-opt %s --emit-bytecode | strew-opt | diff - %t.mlir
// RUN: strew-opt %t.mlir | diff - %t.mlir

strew.mesh @mesh [dp = 2, tp = 4]

// CHECK-LABEL: @whole
func.func @whole(%x: tensor<8x2xf32>, %d: tensor<?x2xf32>, %h: tensor<4xbf16>, %e: tensor<0xf32>, %n: index) {
  // CHECK: strew.stride_order %{{.*}} [0, 1] : tensor<8x2xf32>
  %0 = strew.stride_order %x [0, 1] : tensor<8x2xf32>
  // CHECK: strew.barrier %{{.*}}, %{{.*}} : tensor<8x2xf32>, index
  %1, %2 = strew.barrier %x, %n : tensor<8x2xf32>, index
  // CHECK: strew.matmul %{{.*}}, %{{.*}} : (tensor<4xbf16>, tensor<4xbf16>) -> tensor<f32>
  %3 = strew.matmul %h, %h : (tensor<4xbf16>, tensor<4xbf16>) -> tensor<f32>
  // CHECK: strew.einsum "ik,jk->ij" %{{.*}}, %{{.*}} : (tensor<8x2xf32>, tensor<?x2xf32>) -> tensor<8x?xf32>
  %4 = strew.einsum "ik,jk->ij" %x, %d : (tensor<8x2xf32>, tensor<?x2xf32>) -> tensor<8x?xf32>
  // CHECK: strew.view %{{.*}} : (tensor<8x2xf32>) -> tensor<4x1x4xf32>
  %5 = strew.view %x : (tensor<8x2xf32>) -> tensor<4x1x4xf32>
  // CHECK: strew.view %{{.*}} sizes(%{{.*}}, %{{.*}}) : (tensor<?x2xf32>) -> tensor<?x?xf32>
  %6 = strew.view %d sizes(%n, %n) : (tensor<?x2xf32>) -> tensor<?x?xf32>
  // CHECK: strew.repeat %{{.*}} : (tensor<8x2xf32>) -> tensor<3x8x4xf32>
  %7 = strew.repeat %x : (tensor<8x2xf32>) -> tensor<3x8x4xf32>
  // CHECK: strew.view_as_complex %{{.*}} : (tensor<8x2xf32>) -> tensor<8xcomplex<f32>>
  %8 = strew.view_as_complex %x : (tensor<8x2xf32>) -> tensor<8xcomplex<f32>>
  // CHECK: strew.view_as_real %{{.*}} : (tensor<8xcomplex<f32>>) -> tensor<8x2xf32>
  %9 = strew.view_as_real %8 : (tensor<8xcomplex<f32>>) -> tensor<8x2xf32>
  // CHECK: strew.cat %{{.*}}, %{{.*}}, %{{.*}} dim = -2 {client.note} : (tensor<8x2xf32>, tensor<0xf32>, tensor<?x2xf32>) -> tensor<?x2xf32>
  %10 = strew.cat %x, %e, %d dim = -2 {client.note} : (tensor<8x2xf32>, tensor<0xf32>, tensor<?x2xf32>) -> tensor<?x2xf32>
  return
}

// CHECK-LABEL: @local
func.func @local(%x: tensor<8x2xf32>, %d: tensor<?x2xf32>, %n: index) {
  // CHECK: strew.all_reduce %{{.*}} over ["tp"] from <@mesh, [shard(0), partial(sum)]> to <@mesh, [shard(0), replicate]> shape 16x2 : (tensor<8x2xf32>) -> tensor<8x2xf32>
  %0 = strew.all_reduce %x over ["tp"] from <@mesh, [shard(0), partial(sum)]> to <@mesh, [shard(0), replicate]> shape 16x2 : (tensor<8x2xf32>) -> tensor<8x2xf32>
  // CHECK: strew.all_gather %{{.*}} over ["dp", "tp"] from <@mesh, [shard(1), shard(0)]> to <@mesh, [replicate, replicate]> shape 32x4 : (tensor<8x2xf32>) -> tensor<32x4xf32>
  %1 = strew.all_gather %x over ["dp", "tp"] from <@mesh, [shard(1), shard(0)]> to <@mesh, [replicate, replicate]> shape 32x4 : (tensor<8x2xf32>) -> tensor<32x4xf32>
  // CHECK: strew.all_gather %{{.*}} over ["tp:(2)2"] from <@mesh, [replicate, shard(0)]> to <@mesh, [replicate, split(2: shard(0), 2: replicate)]> shape 32x2 : (tensor<8x2xf32>) -> tensor<16x2xf32>
  %2 = strew.all_gather %x over ["tp:(2)2"] from <@mesh, [replicate, shard(0)]> to <@mesh, [replicate, split(2: shard(0), 2: replicate)]> shape 32x2 : (tensor<8x2xf32>) -> tensor<16x2xf32>
  // CHECK: strew.all_gather %{{.*}} over ["tp"] from <@mesh, [replicate, shard(0)]> to <@mesh, [replicate, replicate]> shape ?x2 sizes(%{{.*}}) : (tensor<?x2xf32>) -> tensor<?x2xf32>
  %3 = strew.all_gather %d over ["tp"] from <@mesh, [replicate, shard(0)]> to <@mesh, [replicate, replicate]> shape ?x2 sizes(%n) : (tensor<?x2xf32>) -> tensor<?x2xf32>
  // CHECK: strew.reduce_scatter %{{.*}} over ["tp"] from <@mesh, [replicate, partial(max)]> to <@mesh, [replicate, shard(0)]> shape 8x2 : (tensor<8x2xf32>) -> tensor<2x2xf32>
  %4 = strew.reduce_scatter %x over ["tp"] from <@mesh, [replicate, partial(max)]> to <@mesh, [replicate, shard(0)]> shape 8x2 : (tensor<8x2xf32>) -> tensor<2x2xf32>
  // CHECK: strew.all_to_all %{{.*}} over ["dp"] from <@mesh, [shard(0), replicate]> to <@mesh, [shard(1), replicate]> shape 16x2 : (tensor<8x2xf32>) -> tensor<16x1xf32>
  %5 = strew.all_to_all %x over ["dp"] from <@mesh, [shard(0), replicate]> to <@mesh, [shard(1), replicate]> shape 16x2 : (tensor<8x2xf32>) -> tensor<16x1xf32>
  // CHECK: strew.exchange %{{.*}}, %{{.*}} over ["tp"] from <@mesh, [replicate, shard(0)]> to <@mesh, [replicate, shard(0)]> shape 64x2 sources(32x2 at [0, 0], 32x2 at [32, 0]) : (tensor<8x2xf32>, tensor<8x2xf32>) -> tensor<16x2xf32>
  %6 = strew.exchange %x, %x over ["tp"] from <@mesh, [replicate, shard(0)]> to <@mesh, [replicate, shard(0)]> shape 64x2 sources(32x2 at [0, 0], 32x2 at [32, 0]) : (tensor<8x2xf32>, tensor<8x2xf32>) -> tensor<16x2xf32>
  // CHECK: strew.exchange %{{.*}} over ["tp"] from <@mesh, [replicate, shard(0)]> to <@mesh, [replicate, shard(0)]> shape 28x2 sources(32x2 at [0, 0]) window_strides [1, 1] window_extents [5, 1] : (tensor<8x2xf32>) -> tensor<11x2xf32>
  %7 = strew.exchange %x over ["tp"] from <@mesh, [replicate, shard(0)]> to <@mesh, [replicate, shard(0)]> shape 28x2 sources(32x2 at [0, 0]) window_strides [1, 1] window_extents [5, 1] : (tensor<8x2xf32>) -> tensor<11x2xf32>
  // CHECK: strew.local_slice %{{.*}} from <@mesh, [replicate, replicate]> to <@mesh, [shard(1), shard(0)]> shape 8x2 : (tensor<8x2xf32>) -> tensor<2x1xf32>
  %8 = strew.local_slice %x from <@mesh, [replicate, replicate]> to <@mesh, [shard(1), shard(0)]> shape 8x2 : (tensor<8x2xf32>) -> tensor<2x1xf32>
  // CHECK: strew.axis_index @mesh["tp"]
  %9 = strew.axis_index @mesh["tp"]
  return
}
