// One head of attention scores, with its keys cached. Both entries place the weight and the cache
// alike, so they can share those buffers.

strew.mesh @mesh [tp = 2]

#columns = #strew.sharding<@mesh, [shard(1)]>
#whole = #strew.sharding<@mesh, [replicate]>

func.func @prefill(%weight: tensor<4x4xf32> {strew.sharding = #columns},
                   %cache: tensor<5x4xf32> {strew.sharding = #columns},
                   %prompt: tensor<3x4xf32> {strew.sharding = #whole})
    -> (tensor<5x4xf32> {strew.alias = 1}) {
  %keys = strew.matmul %prompt, %weight : (tensor<3x4xf32>, tensor<4x4xf32>) -> tensor<3x4xf32>
  %filled = tensor.insert_slice %keys into %cache[0, 0] [3, 4] [1, 1]
      : tensor<3x4xf32> into tensor<5x4xf32>
  return %filled : tensor<5x4xf32>
}

func.func @decode(%weight: tensor<4x4xf32> {strew.sharding = #columns},
                  %cache: tensor<5x4xf32> {strew.sharding = #columns},
                  %token: tensor<4xf32> {strew.sharding = #whole}, %position: index)
    -> (tensor<5x4xf32> {strew.alias = 1}, tensor<5xf32> {strew.sharding = #whole}) {
  %key = strew.matmul %token, %weight : (tensor<4xf32>, tensor<4x4xf32>) -> tensor<4xf32>
  %filled = tensor.insert_slice %key into %cache[%position, 0] [1, 4] [1, 1]
      : tensor<4xf32> into tensor<5x4xf32>
  %scores = strew.matmul %filled, %key : (tensor<5x4xf32>, tensor<4xf32>) -> tensor<5xf32>
  return %filled, %scores : tensor<5x4xf32>, tensor<5xf32>
}
