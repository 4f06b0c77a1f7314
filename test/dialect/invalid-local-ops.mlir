// RUN: strew-opt %s --split-input-file --verify-diagnostics

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<2xf32>) {
  // expected-error @below {{does not take its first sharding to its second}}
  %y = strew.all_reduce %a over ["x"] from <@mesh, [shard(0)]> to <@mesh, [replicate]> shape 8 : (tensor<2xf32>) -> tensor<8xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<2xf32>) {
  // expected-error @below {{must be over ["x"]}}
  %y = strew.all_gather %a over [] from <@mesh, [shard(0)]> to <@mesh, [replicate]> shape 8 : (tensor<2xf32>) -> tensor<8xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<4xf32>) {
  // expected-error @below {{a rank's piece is a 'tensor<2xf32>', not a 'tensor<4xf32>'}}
  %y = strew.all_gather %a over ["x"] from <@mesh, [shard(0)]> to <@mesh, [replicate]> shape 8 : (tensor<4xf32>) -> tensor<8xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<2xf32>) {
  // expected-error @below {{a rank's piece is a 'tensor<?xf32>', not a 'tensor<2xf32>'}}
  %y = strew.all_gather %a over ["x"] from <@mesh, [shard(0)]> to <@mesh, [replicate]> shape 7 : (tensor<2xf32>) -> tensor<7xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<2x1xf32>) {
  // expected-error @below {{does not have the global shape's rank}}
  %y = strew.all_gather %a over ["x"] from <@mesh, [shard(0)]> to <@mesh, [replicate]> shape 8 : (tensor<2x1xf32>) -> tensor<8xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<2xf32>) {
  // expected-error @below {{cannot have open placements}}
  %y = strew.all_gather %a over ["x"] from <@mesh, [shard(0)]> to <@mesh, [?]> shape 8 : (tensor<2xf32>) -> tensor<8xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<?xf32>) {
  // expected-error @below {{needs one size for each dynamic dimension of the global shape}}
  %y = strew.all_gather %a over ["x"] from <@mesh, [shard(0)]> to <@mesh, [replicate]> shape ? : (tensor<?xf32>) -> tensor<?xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
strew.mesh @other [x = 4]
func.func @f(%a: tensor<2xf32>) {
  // expected-error @below {{must stay on one mesh}}
  %y = strew.all_gather %a over ["x"] from <@mesh, [shard(0)]> to <@other, [replicate]> shape 8 : (tensor<2xf32>) -> tensor<8xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<?xf32>) {
  // expected-error @below {{has a negative size}}
  %y = "strew.local_slice"(%a) <{from = #strew.sharding<@mesh, [replicate]>, to = #strew.sharding<@mesh, [replicate]>, shape = array<i64: -2>}> : (tensor<?xf32>) -> tensor<?xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<2xf32>) {
  // expected-error @below {{needs elements that the rank does not hold}}
  %y = strew.local_slice %a from <@mesh, [shard(0)]> to <@mesh, [replicate]> shape 8 : (tensor<2xf32>) -> tensor<8xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<2xf32>, %b: tensor<2xf32>) {
  // expected-error @below {{needs one source, of the result's rank, for each input}}
  %y = strew.exchange %a, %b over ["x"] from <@mesh, [shard(0)]> to <@mesh, [shard(0)]> shape 8 : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<2xf32>) {
  // expected-error @below {{needs a positive window stride and extent for each dimension, or none}}
  %y = strew.exchange %a over ["x"] from <@mesh, [shard(0)]> to <@mesh, [shard(0)]> shape 8 window_strides [0] window_extents [1] : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<?xf32>, %n: index) {
  // expected-error @below {{cannot shift, join or widen a dynamic dimension}}
  %y = strew.exchange %a over ["x"] from <@mesh, [shard(0)]> to <@mesh, [shard(0)]> shape ? sizes(%n) sources(? at [1]) : (tensor<?xf32>) -> tensor<?xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<?xf32>, %n: index) {
  // expected-error @below {{needs one size for each dynamic dimension of the global shape, and then 2 for its sources}}
  %y = strew.exchange %a over ["x"] from <@mesh, [shard(0)]> to <@mesh, [shard(0)]> shape ? sizes(%n, %n) sources(? at [?]) : (tensor<?xf32>) -> tensor<?xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<2xf16>) {
  // expected-error @below {{must keep the element type}}
  %y = strew.exchange %a over [] from <@mesh, [shard(0)]> to <@mesh, [shard(0)]> shape 8 : (tensor<2xf16>) -> tensor<2xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<8xf32>) {
  // expected-error @below {{must keep partial placements as they are}}
  %y = strew.exchange %a over ["x"] from <@mesh, [partial(sum)]> to <@mesh, [replicate]> shape 8 : (tensor<8xf32>) -> tensor<8xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<2xf32>) {
  // expected-error @below {{cannot widen a dimension that has groups}}
  %y = strew.exchange %a over ["x"] from <@mesh, [shard(0)]> to <@mesh, [shard(0, groups = 2)]> shape 8 window_strides [1] window_extents [2] : (tensor<2xf32>) -> tensor<?xf32>
  return
}

// -----

func.func @f() {
  // expected-error @below {{@other does not name a strew.mesh}}
  %i = strew.axis_index @other["x"]
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f() {
  // expected-error @below {{mesh @mesh has no axis "y"}}
  %i = strew.axis_index @mesh["y"]
  return
}
