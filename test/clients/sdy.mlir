// RUN: strew-opt %s --split-input-file --verify-diagnostics | FileCheck %s
// RUN: strew-opt %s --split-input-file --verify-diagnostics --strew-import | FileCheck %s
// RUN: strew-opt %s --split-input-file --verify-diagnostics --pass-pipeline='builtin.module(cse)' | FileCheck %s

// CHECK:      strew.mesh @mesh [a = 2, b = 4]
// CHECK-NOT:  strew.mesh
// CHECK:      func.func @main(
// CHECK-SAME:   <@mesh, [shard(1), shard(0)]>
// CHECK-SAME:   <@mesh, [shard(0), shard(0)]>
// CHECK-SAME:   <@mesh, [shard(0, groups = 4), shard(0)]>
// CHECK-SAME:   <@mesh, [replicate, split(2: shard(1), 2: shard(0))]>
// CHECK-SAME:   <@mesh, [shard(0), ?]>
// CHECK-SAME:   <@mesh, [?, replicate]>
// CHECK-SAME:   <@mesh, [partial(sum), replicate]>
// CHECK-SAME:   %arg7: tensor<8x8xf32>) -> (tensor<8x8xf32> {strew.sharding = #strew.sharding<@mesh, [replicate, replicate]>})
// CHECK-NEXT: %[[X:.*]] = strew.redistribute %arg0 to <@mesh, [shard(0), replicate]>
// CHECK-NEXT: %[[Y:.*]] = arith.negf %[[X]] :
// CHECK-NEXT: %[[Z:.*]] = strew.redistribute %[[Y]] to <@mesh, [replicate, shard(1)]>
// CHECK-NEXT: strew.barrier %[[Z]]
"sdy.mesh"() <{mesh = #sdy.mesh<["a"=2, "b"=4]>, sym_name = "mesh"}> : () -> ()
"sdy.mesh"() <{mesh = #sdy.mesh<["a"=2, "b"=4]>, sym_name = "same"}> : () -> ()
"sdy.mesh"() <{mesh = #sdy.mesh<[]>, sym_name = "empty"}> : () -> ()
func.func @main(
    %plain: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"b"}, {"a"}]>},
    %both: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@same, [{"a", "b"}, {}]>},
    %reversed: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"b", "a"}, {}]>},
    %parts: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"b":(2)2}, {"b":(1)2}]>},
    %open: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a", ?}p1, {?}]>},
    %kept: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{?}, {}], replicated={"b"}>},
    %sum: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {}], unreduced={"a"}>},
    %free: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@empty, [{}, {}]>})
    -> (tensor<8x8xf32> {sdy.sharding = #sdy.sharding<mesh<["a"=2, "b"=4]>, [{}, {}]>}) {
  %x = "sdy.sharding_constraint"(%plain) <{sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}>
      : (tensor<8x8xf32>) -> tensor<8x8xf32>
  %y = arith.negf %x {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{}, {"b"}]>]>}
      : tensor<8x8xf32>
  %z = "stablehlo.optimization_barrier"(%y) : (tensor<8x8xf32>) -> tensor<8x8xf32>
  return %z : tensor<8x8xf32>
}

// -----

// CHECK-LABEL: @after_propagation
// CHECK-NEXT:  %[[BITS:.*]] = arith.constant dense<-56> : tensor<8xi8>
// CHECK-NEXT:  %[[ALL:.*]] = tensor.bitcast %[[BITS]] : tensor<8xi8> to tensor<8xui8>
// CHECK-NEXT:  %[[CUT:.*]] = strew.redistribute %[[ALL]] to <@mesh, [shard(0)]>
// CHECK-NEXT:  %[[WHOLE:.*]] = strew.redistribute %[[CUT]] to <@mesh, [replicate]>
// CHECK-NEXT:  %[[GIVEN:.*]] = strew.redistribute %arg0 to <@mesh, [partial(sum)]>
// CHECK-NEXT:  %[[SUM:.*]] = strew.redistribute %[[GIVEN]] to <@mesh, [replicate]>
// CHECK-NEXT:  return %[[WHOLE]], %[[SUM]]
"sdy.mesh"() <{mesh = #sdy.mesh<["a"=2]>, sym_name = "mesh"}> : () -> ()
func.func @after_propagation(%x: tensor<8xf32>) -> (tensor<8xui8>, tensor<8xf32>) {
  %all = "sdy.constant"() <{value = dense<200> : tensor<8xui8>}> : () -> tensor<8xui8>
  %cut = "sdy.all_slice"(%all) <{out_sharding = #sdy.sharding<@mesh, [{"a"}]>,
      slicing_axes = #sdy<list_of_axis_ref_lists[{"a"}]>}> : (tensor<8xui8>) -> tensor<8xui8>
  %whole = "sdy.all_gather"(%cut) <{out_sharding = #sdy.sharding<@mesh, [{}]>,
      gathering_axes = #sdy<list_of_axis_ref_lists[{"a"}]>}> : (tensor<8xui8>) -> tensor<8xui8>
  %y = "sdy.named_computation"(%x) <{name = "sum",
      in_shardings = #sdy.sharding_per_value<[<@mesh, [{}], unreduced={"a"}>]>}> ({
  ^bb0(%terms: tensor<8xf32>):
    %sum = "sdy.all_reduce"(%terms) <{out_sharding = #sdy.sharding<@mesh, [{}]>,
        reduction_axes = #sdy<axis_ref_list{"a"}>}> : (tensor<8xf32>) -> tensor<8xf32>
    "sdy.return"(%sum) : (tensor<8xf32>) -> ()
  }) : (tensor<8xf32>) -> tensor<8xf32>
  return %whole, %y : tensor<8xui8>, tensor<8xf32>
}

// -----

// CHECK-LABEL: @newer_maps
// CHECK: linalg.map { math.exp } ins(%arg0 : tensor<4xf32>) outs(%arg1
// CHECK: linalg.map { arith.addf } ins(%{{.*}}, %arg1 : tensor<4xf32>, tensor<4xf32>) outs(%arg1
func.func @newer_maps(%x: tensor<4xf32>, %out: tensor<4xf32>) -> tensor<4xf32> {
  %y = linalg.map ins(%x : tensor<4xf32>) outs(%out : tensor<4xf32>) (%a: f32, %unused: f32) {
    %e = math.exp %a : f32
    linalg.yield %e : f32
  }
  %z = linalg.map ins(%y : tensor<4xf32>) outs(%out : tensor<4xf32>) (%a: f32, %old: f32) {
    %s = arith.addf %a, %old : f32
    linalg.yield %s : f32
  }
  return %z : tensor<4xf32>
}

// -----

"sdy.mesh"() <{mesh = #sdy.mesh<["a"=2]>, sym_name = "mesh"}> : () -> ()
// expected-error @+1 {{must name axes of its mesh, or their parts, once each}}
func.func private @twice(tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {"a"}]>})
// expected-error @+1 {{needs a tensor with 1 dimensions}}
func.func private @rank(tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}]>})
// expected-error @+1 {{@other does not name a sdy.mesh}}
func.func private @unknown(tensor<8xf32> {sdy.sharding = #sdy.sharding<@other, [{"a"}]>})

// -----

func.func @malformed(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{'stablehlo.while' op has operands, results, regions or attributes that do not fit}}
  %y = "stablehlo.while"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
