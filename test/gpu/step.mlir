// A local program: y = (sum over ranks of table[ids]) x gathered w, with a checked lookup.
strew.mesh @mesh [x = 2]
#rows = #strew.sharding<@mesh, [shard(0)]>
#whole = #strew.sharding<@mesh, [replicate]>
#partial = #strew.sharding<@mesh, [partial(sum)]>
func.func @main(
    %ids: tensor<2xi32> {strew.global_type = tensor<2xi32>, strew.sharding = #whole},
    %table: tensor<3x2xf32> {strew.global_type = tensor<3x2xf32>, strew.sharding = #partial},
    %w: tensor<1x2xf32> {strew.global_type = tensor<2x2xf32>, strew.sharding = #rows})
    -> (tensor<2x2xf32> {strew.global_type = tensor<2x2xf32>, strew.sharding = #whole})
    attributes {strew.partitioned = @mesh} {
  %empty = tensor.empty() : tensor<2x2xf32>
  %rows = linalg.generic {
      indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%ids : tensor<2xi32>) outs(%empty : tensor<2x2xf32>) {
  ^bb0(%id: i32, %out: f32):
    %i = arith.index_cast %id : i32 to index
    %j = linalg.index 1 : index
    %count = arith.constant 3 : index
    %known = arith.cmpi ult, %i, %count : index
    cf.assert %known, "no such token"
    %element = tensor.extract %table[%i, %j] : tensor<3x2xf32>
    linalg.yield %element : f32
  } -> tensor<2x2xf32>
  %x = strew.all_reduce %rows over ["x"] from <@mesh, [partial(sum)]> to <@mesh, [replicate]>
      shape 2x2 : (tensor<2x2xf32>) -> tensor<2x2xf32>
  %all = strew.all_gather %w over ["x"] from <@mesh, [shard(0)]> to <@mesh, [replicate]>
      shape 2x2 : (tensor<1x2xf32>) -> tensor<2x2xf32>
  %y = strew.einsum "mk,kn->mn" %x, %all : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}
