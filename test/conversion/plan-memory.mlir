// RUN: strew-opt %s --split-input-file --strew-plan-memory | FileCheck %s

// The third buffer takes the first one's place.
// CHECK-LABEL: strew_host.entry @reuses
// CHECK: %[[ALL:.+]] = strew_host.workspace %c512
// CHECK: strew_host.advance %[[ALL]] by %c0
// CHECK: strew_host.advance %[[ALL]] by %c256
// CHECK: strew_host.advance %[[ALL]] by %c0
strew_host.entry @reuses on @mesh {
  %bytes = arith.constant 256 : index
  %a = strew_host.alloc %bytes
  %b = strew_host.alloc %bytes
  %c = strew_host.alloc %bytes
  %x = strew_host.view %a[0] sizes [64] strides [1] : <f32>
  %y = strew_host.view %b[0] sizes [64] strides [1] : <f32>
  %z = strew_host.view %c[0] sizes [64] strides [1] : <f32>
  strew_host.copy %x to %y : <f32>
  strew_host.copy %y to %z : <f32>
  strew_host.return
} : () -> () {argument_attrs = [], result_attrs = []}

// -----

// The next iteration needs the first buffer again, and the third is at most 127 bytes.
// CHECK-LABEL: strew_host.entry @loop
// CHECK: strew_host.workspace %c639
strew_host.entry @loop on @mesh {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %end = arith.constant 128 : index
  %bytes = arith.constant 256 : index
  %a = strew_host.alloc %bytes
  %x = strew_host.view %a[0] sizes [256] strides [1] : <i8>
  scf.for %i = %zero to %end step %one {
    %b = strew_host.alloc %bytes
    %c = strew_host.alloc %i
    %y = strew_host.view %b[0] sizes [256] strides [1] : <i8>
    %head = strew_host.view %b[0] sizes [%i] strides [1] : <i8>
    %z = strew_host.view %c[0] sizes [%i] strides [1] : <i8>
    strew_host.copy %x to %y : <i8>
    strew_host.copy %head to %z : <i8>
  }
  strew_host.return
} : () -> () {argument_attrs = [], result_attrs = []}

// -----

// The first buffer outlives the second, whose gap the third and fourth then share.
// CHECK-LABEL: strew_host.entry @fills_gaps
// CHECK: %[[ALL:.+]] = strew_host.workspace %c768
// CHECK: strew_host.advance %[[ALL]] by %c512
// CHECK: strew_host.advance %[[ALL]] by %c0
// CHECK: strew_host.advance %[[ALL]] by %c0
// CHECK: strew_host.advance %[[ALL]] by %c256
strew_host.entry @fills_gaps on @mesh {
  %small = arith.constant 256 : index
  %large = arith.constant 512 : index
  %a = strew_host.alloc %small
  %b = strew_host.alloc %large
  %c = strew_host.alloc %small
  %d = strew_host.alloc %small
  %w = strew_host.view %a[0] sizes [64] strides [1] : <f32>
  %x = strew_host.view %b[0] sizes [64] strides [2] : <f32>
  %y = strew_host.view %c[0] sizes [64] strides [1] : <f32>
  %z = strew_host.view %d[0] sizes [64] strides [1] : <f32>
  strew_host.copy %x to %w : <f32>
  strew_host.copy %w to %y : <f32>
  strew_host.copy %y to %z : <f32>
  strew_host.copy %z to %w : <f32>
  strew_host.return
} : () -> () {argument_attrs = [], result_attrs = []}

// -----

// CHECK-LABEL: strew_host.entry @unbounded
// CHECK-NOT: strew_host.workspace
// CHECK: %[[A:.+]] = strew_host.alloc
// CHECK: strew_host.copy
// CHECK-NEXT: strew_host.free %[[A]]
strew_host.entry @unbounded on @mesh {
  %n = strew_host.scalar_argument 0 : index
  %a = strew_host.alloc %n
  %x = strew_host.view %a[0] sizes [1] strides [1] : <i8>
  %y = strew_host.view %a[1] sizes [1] strides [1] : <i8>
  strew_host.copy %x to %y : <i8>
  strew_host.return
} : (index) -> () {argument_attrs = [{}], result_attrs = []}
