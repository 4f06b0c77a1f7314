// RUN: strew-opt %s --allow-unregistered-dialect --strew-spmd --verify-diagnostics | FileCheck %s

strew.mesh @mesh [x = 2]
#S0 = #strew.sharding<@mesh, [shard(0)]>
!t = tensor<8xf32>

// CHECK-LABEL: @unknown
// CHECK-NEXT: strew.all_gather
// CHECK-NEXT: "client.sort"(%{{.*}}) : (tensor<8xf32>) -> tensor<8xf32>
// CHECK-NEXT: strew.local_slice
func.func @unknown(%x: !t {strew.sharding = #S0}) -> (!t {strew.sharding = #S0}) {
  // expected-warning @below {{'client.sort' has no sharding rule, so it runs replicated}}
  %y = "client.sort"(%x) : (!t) -> !t
  return %y : !t
}

// MLIR's own inliner crashes on this one.
// CHECK-LABEL: @region_in_a_callee
// CHECK-NEXT: %[[WHOLE:.*]] = strew.all_gather
// CHECK-NEXT: "client.scope"
// CHECK-NEXT: "client.yield"(%[[WHOLE]])
func.func @region_in_a_callee(%x: !t {strew.sharding = #S0}) -> !t {
  %y = call @callee(%x) : (!t) -> !t
  return %y : !t
}

func.func private @callee(%x: !t) -> !t {
  // expected-warning @below {{'client.scope' has no sharding rule}}
  %y = "client.scope"() ({
    "client.yield"(%x) : (!t) -> ()
  }) : () -> !t
  return %y : !t
}
