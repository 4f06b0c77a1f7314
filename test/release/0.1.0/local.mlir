#map = affine_map<(d0, d1) -> (d0, d1)>
module {
  strew.mesh @mesh [x = 2, y = 2]
  func.func @main(%arg0: tensor<?x3xf32> {strew.global_type = tensor<?x6xf32>, strew.sharding = #strew.sharding<@mesh, [shard(0), shard(1)]>}, %arg1: tensor<3x4xf32> {strew.global_type = tensor<6x4xf32>, strew.sharding = #strew.sharding<@mesh, [replicate, shard(0)]>}, %arg2: tensor<4x6xf32> {strew.global_type = tensor<4x6xf32>, strew.sharding = #strew.sharding<@mesh, [partial(max), replicate]>}, %arg3: tensor<2x3xf32> {strew.global_type = tensor<4x6xf32>, strew.sharding = #strew.sharding<@mesh, [shard(1, groups = [4, 2]), shard(0)]>, strew.stride_order = array<i64: 0, 1>}, %arg4: tensor<16xf32> {strew.global_type = tensor<64xf32>, strew.sharding = #strew.sharding<@mesh, [shard(0), shard(0)]>}, %arg5: tensor<512x512xi32> {strew.global_type = tensor<512x512xi32>, strew.sharding = #strew.sharding<@mesh, [replicate, partial(sum)]>}, %arg6: i1, %arg7: index {strew.size_of = array<i64: 0, 0>}) -> (tensor<?x4xf32> {strew.global_type = tensor<?x4xf32>, strew.sharding = #strew.sharding<@mesh, [replicate, replicate]>}, tensor<4x3xf32> {strew.global_type = tensor<4x6xf32>, strew.sharding = #strew.sharding<@mesh, [shard(1), replicate]>}, tensor<2x3xf32> {strew.alias = 3 : i64, strew.global_type = tensor<4x6xf32>, strew.sharding = #strew.sharding<@mesh, [shard(1, groups = [4, 2]), shard(0)]>}, tensor<?xf32> {strew.global_type = tensor<62xf32>, strew.sharding = #strew.sharding<@mesh, [shard(0), shard(0)]>}, tensor<?xf32> {strew.global_type = tensor<126xf32>, strew.sharding = #strew.sharding<@mesh, [shard(0), shard(0)]>}, tensor<512x512xi32> {strew.global_type = tensor<512x512xi32>, strew.sharding = #strew.sharding<@mesh, [replicate, replicate]>}, index {strew.size_of = array<i64: 0, 0>}) attributes {strew.partitioned = @mesh} {
    cf.assert %arg6, "the input is not valid"
    %0 = strew.all_to_all %arg0 over ["y"] from <@mesh, [shard(0), shard(1)]> to <@mesh, [shard(0), shard(0)]> shape ?x6 sizes(%arg7) : (tensor<?x3xf32>) -> tensor<?x6xf32>
    %1 = strew.all_gather %arg1 over ["y"] from <@mesh, [replicate, shard(0)]> to <@mesh, [replicate, replicate]> shape 6x4 : (tensor<3x4xf32>) -> tensor<6x4xf32>
    %2 = strew.einsum "ac,cb->ab" %0, %1 : (tensor<?x6xf32>, tensor<6x4xf32>) -> tensor<?x4xf32>
    %3 = strew.reduce_scatter %arg2 over ["x"] from <@mesh, [partial(max), replicate]> to <@mesh, [shard(0), replicate]> shape 4x6 : (tensor<4x6xf32>) -> tensor<2x6xf32>
    %4 = strew.barrier %3 : tensor<2x6xf32>
    %cst = arith.constant dense<[[0.000000e+00, 1.000000e+00, 2.000000e+00, 3.000000e+00, 4.000000e+00, 5.000000e+00], [6.000000e+00, 7.000000e+00, 8.000000e+00, 9.000000e+00, 1.000000e+01, 1.100000e+01], [1.200000e+01, 1.300000e+01, 1.400000e+01, 1.500000e+01, 1.600000e+01, 1.700000e+01], [1.800000e+01, 1.900000e+01, 2.000000e+01, 2.100000e+01, 2.200000e+01, 2.300000e+01]]> : tensor<4x6xf32>
    %5 = strew.local_slice %cst from <@mesh, [replicate, replicate]> to <@mesh, [shard(1, groups = [4, 2]), shard(0)]> shape 4x6 : (tensor<4x6xf32>) -> tensor<2x3xf32>
    %6 = tensor.empty() : tensor<2x3xf32>
    %7 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel"]} ins(%arg3, %5 : tensor<2x3xf32>, tensor<2x3xf32>) outs(%6 : tensor<2x3xf32>) {
    ^bb0(%in: f32, %in_2: f32, %out: f32):
      %24 = arith.addf %in, %in_2 : f32
      linalg.yield %24 : f32
    } -> tensor<2x3xf32>
    %cst_0 = arith.constant 0.000000e+00 : f32
    %cst_1 = arith.constant dense<[1.000000e+00, 2.000000e+00, 3.000000e+00]> : tensor<3xf32>
    %8 = strew.axis_index @mesh["y"]
    %c16 = arith.constant 16 : index
    %9 = arith.muli %8, %c16 : index
    %c31 = arith.constant 31 : index
    %10 = arith.subi %c31, %9 : index
    %11 = arith.minsi %c16, %10 : index
    %c0 = arith.constant 0 : index
    %12 = arith.maxsi %11, %c0 : index
    %13 = tensor.empty(%12) : tensor<?xf32>
    %14 = linalg.fill ins(%cst_0 : f32) outs(%13 : tensor<?xf32>) -> tensor<?xf32>
    %15 = strew.exchange %arg4 over ["x", "y"] from <@mesh, [shard(0), shard(0)]> to <@mesh, [shard(0), shard(0)]> shape 62 sources(64 at [0]) window_strides [1] window_extents [3] : (tensor<16xf32>) -> tensor<?xf32>
    %16 = linalg.conv_1d ins(%15, %cst_1 : tensor<?xf32>, tensor<3xf32>) outs(%14 : tensor<?xf32>) -> tensor<?xf32>
    %17 = strew.exchange %arg4, %16 over ["x", "y"] from <@mesh, [shard(0), shard(0)]> to <@mesh, [shard(0), shard(0)]> shape 126 sources(64 at [0], 62 at [64]) : (tensor<16xf32>, tensor<?xf32>) -> tensor<?xf32>
    %18 = strew.all_reduce %arg5 over ["y"] from <@mesh, [replicate, partial(sum)]> to <@mesh, [replicate, replicate]> shape 512x512 : (tensor<512x512xi32>) -> tensor<512x512xi32>
    %19 = strew.barrier %18 : tensor<512x512xi32>
    %20 = tensor.empty() : tensor<512x512xi32>
    %21 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel"]} ins(%19, %19 : tensor<512x512xi32>, tensor<512x512xi32>) outs(%20 : tensor<512x512xi32>) {
    ^bb0(%in: i32, %in_2: i32, %out: i32):
      %24 = arith.muli %in_2, %in_2 : i32
      linalg.yield %24 : i32
    } -> tensor<512x512xi32>
    %22 = strew.all_gather %2 over ["x", "y"] from <@mesh, [shard(0), shard(0)]> to <@mesh, [replicate, replicate]> shape ?x4 sizes(%arg7) : (tensor<?x4xf32>) -> tensor<?x4xf32>
    %23 = strew.all_to_all %4 over ["x"] from <@mesh, [shard(0), replicate]> to <@mesh, [shard(1), replicate]> shape 4x6 : (tensor<2x6xf32>) -> tensor<4x3xf32>
    return %22, %23, %7, %16, %17, %21, %arg7 : tensor<?x4xf32>, tensor<4x3xf32>, tensor<2x3xf32>, tensor<?xf32>, tensor<?xf32>, tensor<512x512xi32>, index
  }
}
