// Uses each collective, a product, an assertion, a parallel loop, a dynamic size and an alias.

strew.mesh @mesh [x = 2, y = 2]

#whole = #strew.sharding<@mesh, [replicate, replicate]>
#columns = #strew.sharding<@mesh, [shard(1), replicate]>
#tiles = #strew.sharding<@mesh, [shard(0), shard(1)]>
#heads = #strew.sharding<@mesh, [shard(1, groups = [4, 2]), shard(0)]>

func.func @main(
    %a: tensor<?x6xf32> {strew.sharding = #tiles},
    %w: tensor<6x4xf32> {strew.sharding = #strew.sharding<@mesh, [replicate, shard(0)]>},
    %terms: tensor<4x6xf32> {strew.sharding = #strew.sharding<@mesh, [partial(max), replicate]>},
    %state: tensor<4x6xf32> {strew.sharding = #heads, strew.stride_order = array<i64: 0, 1>},
    %signal: tensor<64xf32> {strew.sharding = #strew.sharding<@mesh, [shard(0), shard(0)]>},
    %counts: tensor<512x512xi32> {strew.sharding = #strew.sharding<@mesh, [replicate, partial(sum)]>},
    %isValid: i1)
    -> (tensor<?x4xf32> {strew.sharding = #whole}, tensor<4x6xf32> {strew.sharding = #columns},
        tensor<4x6xf32> {strew.alias = 3},
        tensor<62xf32> {strew.sharding = #strew.sharding<@mesh, [shard(0), shard(0)]>},
        tensor<126xf32> {strew.sharding = #strew.sharding<@mesh, [shard(0), shard(0)]>},
        tensor<512x512xi32> {strew.sharding = #whole}) {
  cf.assert %isValid, "the input is not valid"
  %product = strew.matmul %a, %w : (tensor<?x6xf32>, tensor<6x4xf32>) -> tensor<?x4xf32>
  %scattered = strew.redistribute %terms to <@mesh, [shard(0), replicate]> : tensor<4x6xf32>
  %held = strew.barrier %scattered : tensor<4x6xf32>
  %steps = arith.constant dense<[[0.0, 1.0, 2.0, 3.0, 4.0, 5.0], [6.0, 7.0, 8.0, 9.0, 10.0, 11.0],
      [12.0, 13.0, 14.0, 15.0, 16.0, 17.0], [18.0, 19.0, 20.0, 21.0, 22.0, 23.0]]> : tensor<4x6xf32>
  %next = arith.addf %state, %steps : tensor<4x6xf32>
  %taps = arith.constant dense<[1.0, 2.0, 3.0]> : tensor<3xf32>
  %zeros = arith.constant dense<0.0> : tensor<62xf32>
  %filtered = linalg.conv_1d ins(%signal, %taps : tensor<64xf32>, tensor<3xf32>)
      outs(%zeros : tensor<62xf32>) -> tensor<62xf32>
  %joined = strew.cat %signal, %filtered dim = 0
      : (tensor<64xf32>, tensor<62xf32>) -> tensor<126xf32>
  %total = strew.redistribute %counts to <@mesh, [replicate, replicate]> : tensor<512x512xi32>
  %kept = strew.barrier %total : tensor<512x512xi32>
  %squares = arith.muli %kept, %kept : tensor<512x512xi32>
  return %product, %held, %next, %filtered, %joined, %squares
      : tensor<?x4xf32>, tensor<4x6xf32>, tensor<4x6xf32>, tensor<62xf32>, tensor<126xf32>,
        tensor<512x512xi32>
}
