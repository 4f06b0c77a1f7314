// A local program: row ids[0] of the summed table, swapped by the caller's kernel, becomes row
// ids[1] of zeros.
strew.mesh @mesh [x = 2]
#rows = #strew.sharding<@mesh, [shard(0)]>
#whole = #strew.sharding<@mesh, [replicate]>
#partial = #strew.sharding<@mesh, [partial(sum)]>
func.func @main(
    %ids: tensor<2xi32> {strew.global_type = tensor<2xi32>, strew.sharding = #whole},
    %table: tensor<3x2xf32> {strew.global_type = tensor<3x2xf32>, strew.sharding = #partial},
    %unused: tensor<1x2xf32> {strew.global_type = tensor<2x2xf32>, strew.sharding = #rows})
    -> (tensor<2x2xf32> {strew.global_type = tensor<2x2xf32>, strew.sharding = #whole})
    attributes {strew.partitioned = @mesh} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %first = tensor.extract %ids[%c0] : tensor<2xi32>
  %second = tensor.extract %ids[%c1] : tensor<2xi32>
  %from = arith.index_cast %first : i32 to index
  %to = arith.index_cast %second : i32 to index
  %exists = arith.cmpi ule, %from, %c2 : index
  cf.assert %exists, "no such row"
  %fits = arith.cmpi ult, %to, %c2 : index
  cf.assert %fits, "no such slot"
  %sum = strew.all_reduce %table over ["x"] from <@mesh, [partial(sum)]> to <@mesh, [replicate]>
      shape 3x2 : (tensor<3x2xf32>) -> tensor<3x2xf32>
  %row = tensor.extract_slice %sum[%from, 0] [1, 2] [1, 1] : tensor<3x2xf32> to tensor<2xf32>
  %swapped = strew.external "swap"(%row) of [tensor<2xf32>, tensor<2xf32>] placed [#whole, #whole]
      : (tensor<2xf32>) -> tensor<2xf32>
  %zeros = arith.constant dense<0.0> : tensor<2x2xf32>
  %y = tensor.insert_slice %swapped into %zeros[%to, 0] [1, 2] [1, 1]
      : tensor<2xf32> into tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}
