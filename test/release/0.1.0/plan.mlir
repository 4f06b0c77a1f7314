#map = affine_map<(d0, d1) -> (d0, d1)>
module {
  strew.mesh @mesh [x = 2, y = 2]
  func.func @main(%arg0: tensor<?x6xf32> {strew.sharding = #strew.sharding<@mesh, [shard(0), shard(1)]>}, %arg1: tensor<6x4xf32> {strew.sharding = #strew.sharding<@mesh, [replicate, shard(0)]>}, %arg2: tensor<4x6xf32> {strew.sharding = #strew.sharding<@mesh, [partial(max), replicate]>}, %arg3: tensor<4x6xf32> {strew.sharding = #strew.sharding<@mesh, [shard(1, groups = [4, 2]), shard(0)]>, strew.stride_order = array<i64: 0, 1>}, %arg4: tensor<64xf32> {strew.sharding = #strew.sharding<@mesh, [shard(0), shard(0)]>}, %arg5: tensor<512x512xi32> {strew.sharding = #strew.sharding<@mesh, [replicate, partial(sum)]>}, %arg6: i1) -> (tensor<?x4xf32> {strew.sharding = #strew.sharding<@mesh, [replicate, replicate]>}, tensor<4x6xf32> {strew.sharding = #strew.sharding<@mesh, [shard(1), replicate]>}, tensor<4x6xf32> {strew.alias = 3 : i64, strew.sharding = #strew.sharding<@mesh, [shard(1, groups = [4, 2]), shard(0)]>}, tensor<62xf32> {strew.sharding = #strew.sharding<@mesh, [shard(0), shard(0)]>}, tensor<126xf32> {strew.sharding = #strew.sharding<@mesh, [shard(0), shard(0)]>}, tensor<512x512xi32> {strew.sharding = #strew.sharding<@mesh, [replicate, replicate]>}) {
    cf.assert %arg6, "the input is not valid"
    %0 = strew.einsum "ac,cb->ab" %arg0, %arg1 {strew.operand_shardings = [#strew.sharding<@mesh, [shard(0), shard(0)]>, #strew.sharding<@mesh, [replicate, replicate]>], strew.result_shardings = [#strew.sharding<@mesh, [shard(0), shard(0)]>]} : (tensor<?x6xf32>, tensor<6x4xf32>) -> tensor<?x4xf32>
    %1 = strew.redistribute %arg2 to <@mesh, [shard(0), replicate]> : tensor<4x6xf32>
    %2 = strew.barrier %1 : tensor<4x6xf32>
    %cst = arith.constant dense<[[0.000000e+00, 1.000000e+00, 2.000000e+00, 3.000000e+00, 4.000000e+00, 5.000000e+00], [6.000000e+00, 7.000000e+00, 8.000000e+00, 9.000000e+00, 1.000000e+01, 1.100000e+01], [1.200000e+01, 1.300000e+01, 1.400000e+01, 1.500000e+01, 1.600000e+01, 1.700000e+01], [1.800000e+01, 1.900000e+01, 2.000000e+01, 2.100000e+01, 2.200000e+01, 2.300000e+01]]> : tensor<4x6xf32>
    %3 = tensor.empty() : tensor<4x6xf32>
    %4 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel"]} ins(%arg3, %cst : tensor<4x6xf32>, tensor<4x6xf32>) outs(%3 : tensor<4x6xf32>) attrs =  {strew.operand_shardings = [#strew.sharding<@mesh, [shard(1, groups = [4, 2]), shard(0)]>, #strew.sharding<@mesh, [shard(1, groups = [4, 2]), shard(0)]>, #strew.sharding<@mesh, [shard(1, groups = [4, 2]), shard(0)]>], strew.result_shardings = [#strew.sharding<@mesh, [shard(1, groups = [4, 2]), shard(0)]>]} {
    ^bb0(%in: f32, %in_2: f32, %out: f32):
      %12 = arith.addf %in, %in_2 : f32
      linalg.yield %12 : f32
    } -> tensor<4x6xf32>
    %cst_0 = arith.constant dense<[1.000000e+00, 2.000000e+00, 3.000000e+00]> : tensor<3xf32>
    %cst_1 = arith.constant 0.000000e+00 : f32
    %5 = tensor.empty() : tensor<62xf32>
    %6 = linalg.fill ins(%cst_1 : f32) outs(%5 : tensor<62xf32>) -> tensor<62xf32>
    %7 = linalg.conv_1d {strew.operand_shardings = [#strew.sharding<@mesh, [shard(0), shard(0)]>, #strew.sharding<@mesh, [replicate, replicate]>, #strew.sharding<@mesh, [shard(0), shard(0)]>], strew.result_shardings = [#strew.sharding<@mesh, [shard(0), shard(0)]>]} ins(%arg4, %cst_0 : tensor<64xf32>, tensor<3xf32>) outs(%6 : tensor<62xf32>) -> tensor<62xf32>
    %concat = tensor.concat dim(0) %arg4, %7 {strew.operand_shardings = [#strew.sharding<@mesh, [shard(0), shard(0)]>, #strew.sharding<@mesh, [shard(0), shard(0)]>], strew.result_shardings = [#strew.sharding<@mesh, [shard(0), shard(0)]>]} : (tensor<64xf32>, tensor<62xf32>) -> tensor<126xf32>
    %8 = strew.redistribute %arg5 to <@mesh, [replicate, replicate]> : tensor<512x512xi32>
    %9 = strew.barrier %8 : tensor<512x512xi32>
    %10 = tensor.empty() : tensor<512x512xi32>
    %11 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel"]} ins(%9, %9 : tensor<512x512xi32>, tensor<512x512xi32>) outs(%10 : tensor<512x512xi32>) attrs =  {strew.operand_shardings = [#strew.sharding<@mesh, [replicate, replicate]>, #strew.sharding<@mesh, [replicate, replicate]>, #strew.sharding<@mesh, [replicate, replicate]>], strew.result_shardings = [#strew.sharding<@mesh, [replicate, replicate]>]} {
    ^bb0(%in: i32, %in_2: i32, %out: i32):
      %12 = arith.muli %in_2, %in_2 : i32
      linalg.yield %12 : i32
    } -> tensor<512x512xi32>
    return %0, %2, %4, %7, %concat, %11 : tensor<?x4xf32>, tensor<4x6xf32>, tensor<4x6xf32>, tensor<62xf32>, tensor<126xf32>, tensor<512x512xi32>
  }
}
