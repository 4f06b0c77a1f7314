// RUN: strew-opt %s --split-input-file --verify-diagnostics | FileCheck %s

// CHECK:      %[[T:.*]]:2 = strew.start -> tensor<8xf32>, tensor<8xf32> {
// CHECK:      strew.wait %[[T]]#0, %[[T]]#1 : tensor<8xf32>, tensor<8xf32>
strew.mesh @mesh [x = 4]
func.func @bucket(%a: tensor<2xf32>, %b: tensor<2xf32>) {
  %t:2 = strew.start -> tensor<8xf32>, tensor<8xf32> {
    %0 = strew.all_gather %a over ["x"] from <@mesh, [shard(0)]> to <@mesh, [replicate]> shape 8 : (tensor<2xf32>) -> tensor<8xf32>
    %1 = strew.all_gather %b over ["x"] from <@mesh, [shard(0)]> to <@mesh, [replicate]> shape 8 : (tensor<2xf32>) -> tensor<8xf32>
    strew.started %0, %1 : tensor<8xf32>, tensor<8xf32>
  }
  %c, %d = strew.wait %t#0, %t#1 : tensor<8xf32>, tensor<8xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @early(%a: tensor<2xf32>) -> tensor<8xf32> {
  // expected-error @below {{needs one strew.wait, and its results can have no other use}}
  %t = strew.start -> tensor<8xf32> {
    %0 = strew.all_gather %a over ["x"] from <@mesh, [shard(0)]> to <@mesh, [replicate]> shape 8 : (tensor<2xf32>) -> tensor<8xf32>
    strew.started %0 : tensor<8xf32>
  }
  return %t : tensor<8xf32>
}

// -----

strew.mesh @mesh [x = 4]
func.func @mixed(%a: tensor<2xf32>, %b: tensor<8xf32>) {
  // expected-error @below {{must hold only collectives, of one kind and group}}
  %t:2 = strew.start -> tensor<8xf32>, tensor<8xf32> {
    %0 = strew.all_gather %a over ["x"] from <@mesh, [shard(0)]> to <@mesh, [replicate]> shape 8 : (tensor<2xf32>) -> tensor<8xf32>
    %1 = strew.all_reduce %b over ["x"] from <@mesh, [partial(sum)]> to <@mesh, [replicate]> shape 8 : (tensor<8xf32>) -> tensor<8xf32>
    strew.started %0, %1 : tensor<8xf32>, tensor<8xf32>
  }
  %c, %d = strew.wait %t#0, %t#1 : tensor<8xf32>, tensor<8xf32>
  return
}

// -----

func.func @stray(%a: tensor<2xf32>) {
  // expected-error @below {{must take all results of one strew.start in its block, in order}}
  %b = strew.wait %a : tensor<2xf32>
  return
}
