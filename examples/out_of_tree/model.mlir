// RUN: toyc %s %t.so | FileCheck %s --implicit-check-not=all_gather
// RUN: %python %S/run.py %t.so

strew.mesh @mesh [dp = 2, tp = 2]

// The rows of the input may be divided, but not its columns, whose letter is a capital.
func.func private @cumsum(tensor<5x8xf32>) -> tensor<5x8xf32> attributes {strew.rule = "rC->rC"}

// CHECK: "toy.relu"({{.*}}) : (tensor<?x3xf32>) -> tensor<?x3xf32>
// CHECK: strew.all_reduce {{.*}} over ["tp"]
// CHECK: strew.external "cumsum"({{.*}} : (tensor<?x8xf32>) -> tensor<?x8xf32>
func.func @main(
    %x: tensor<5x6xf32> {strew.sharding = #strew.sharding<@mesh, [shard(0), shard(1)]>},
    %w: tensor<6x8xf32> {strew.sharding = #strew.sharding<@mesh, [replicate, shard(0)]>})
    -> (tensor<5x8xf32> {strew.sharding = #strew.sharding<@mesh, [shard(0), replicate]>}) {
  %positive = "toy.relu"(%x) : (tensor<5x6xf32>) -> tensor<5x6xf32>
  %y = strew.matmul %positive, %w : (tensor<5x6xf32>, tensor<6x8xf32>) -> tensor<5x8xf32>
  %sums = call @cumsum(%y) : (tensor<5x8xf32>) -> tensor<5x8xf32>
  return %sums : tensor<5x8xf32>
}
