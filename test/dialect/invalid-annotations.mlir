// RUN: strew-opt %s --split-input-file --verify-diagnostics

strew.mesh @mesh [x = 4]
func.func @f(%fine: tensor<4xf32>,
    // expected-error @below {{argument 1: shard(0) is out of range for a tensor of rank 0}}
    %x: tensor<f32> {strew.sharding = #strew.sharding<@mesh, [shard(0)]>}) {
  return
}

// -----

// expected-error @below {{result 0: 'strew.sharding' must be a #strew.sharding}}
func.func private @f() -> (tensor<4xf32> {strew.sharding = "shard(0)"})

// -----

strew.mesh @mesh [x = 4]
// expected-error @below {{only a ranked tensor has a sharding, not 'f32'}}
func.func private @f(f32 {strew.sharding = #strew.sharding<@mesh, [shard(0)]>})

// -----

// expected-error @below {{'strew.stride_order' must be an array<i64> on a ranked tensor}}
func.func private @f(tensor<4xf32> {strew.stride_order = [0]})

// -----

// expected-error @below {{a stride order must give each of the tensor's 2 dimensions}}
func.func private @f(tensor<4x4xf32> {strew.stride_order = array<i64: 1, 2>})

// -----

// expected-error @below {{'strew.global_type' must be a tensor type of the value's rank}}
func.func private @f(tensor<4xf32> {strew.global_type = tensor<4x4xf32>})

// -----

// expected-error @below {{'strew.size_of' must be an array<i64> of two numbers on an index}}
func.func private @f(index {strew.size_of = array<i64: 0>})

// -----

// expected-error @below {{unknown attribute 'strew.shardng'}}
func.func private @f(tensor<4xf32> {strew.shardng})

// -----

// expected-error @below {{'strew.alias' must be the number of one of the 1 arguments}}
func.func private @f(tensor<4xf32>) -> (tensor<4xf32> {strew.alias = 1})

// -----

// expected-error @below {{it aliases argument 0, so both must have one tensor type}}
func.func private @f(tensor<4xf32>) -> (tensor<4xf16> {strew.alias = 0})

// -----

// expected-error @below {{result 1: result 0 already aliases argument 0}}
func.func private @f(tensor<4xf32>) -> (tensor<4xf32> {strew.alias = 0}, tensor<4xf32> {strew.alias = 0})

// -----

// expected-error @below {{it aliases argument 0, whose stride order differs}}
func.func private @f(tensor<4x4xf32>) -> (tensor<4x4xf32> {strew.alias = 0, strew.stride_order = array<i64: 0, 1>})

// -----

// expected-error @below {{'strew.partitioned' must name a strew.mesh, on a function}}
func.func private @f() attributes {strew.partitioned = @f}

// -----

strew.mesh @mesh [x = 4]
// expected-error @below {{needs exactly one result to have a 'strew.sharding'}}
func.func private @f() attributes {strew.sharding = #strew.sharding<@mesh, [shard(0)]>}

// -----

func.func @f(%a: tensor<4xf32>) {
  // expected-error @below {{'strew.result_shardings' must be a list of shardings}}
  %y = arith.negf %a {strew.result_shardings = [1]} : tensor<4xf32>
  return
}

// -----

func.func @f(%a: tensor<4xf32>) {
  // expected-error @below {{has the unknown attribute 'strew.alias'}}
  %y = arith.negf %a {strew.alias = 0} : tensor<4xf32>
  return
}
