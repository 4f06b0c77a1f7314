// x @ A, with the rows of A spread over four ranks. Each rank multiplies its 32 rows by the matching
// columns of x, which gives a partial sum; one all-reduce completes it.
//
//   ./dev run examples/matmul.mlir --check

strew.mesh @mesh [tp = 4]

func.func @main(
    %x: tensor<8x128xf32> {strew.sharding = #strew.sharding<@mesh, [replicate]>},
    %a: tensor<128x128xf32> {strew.sharding = #strew.sharding<@mesh, [shard(0)]>})
    -> (tensor<8x128xf32> {strew.sharding = #strew.sharding<@mesh, [replicate]>}) {
  %y = strew.matmul %x, %a : (tensor<8x128xf32>, tensor<128x128xf32>) -> tensor<8x128xf32>
  return %y : tensor<8x128xf32>
}
