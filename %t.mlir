#map = affine_map<(d0, d1) -> (d0, d1)>
#map1 = affine_map<(d0, d1) -> (d0)>
module {
  strew.mesh @mesh [x = 2]
  func.func @reshapes(%arg0: tensor<4x6xf32>) -> (tensor<24xf32>, tensor<4x2x3xf32>, tensor<3x8xf32>) {
    %0 = strew.view %arg0 : (tensor<4x6xf32>) -> tensor<24xf32>
    %1 = strew.view %arg0 : (tensor<4x6xf32>) -> tensor<4x2x3xf32>
    %2 = strew.view %0 : (tensor<24xf32>) -> tensor<3x8xf32>
    return %0, %1, %2 : tensor<24xf32>, tensor<4x2x3xf32>, tensor<3x8xf32>
  }
  func.func @cat(%arg0: tensor<4x6xf32>, %arg1: tensor<0xf32>) -> tensor<4x12xf32> {
    %concat = tensor.concat dim(1) %arg0, %arg0 : (tensor<4x6xf32>, tensor<4x6xf32>) -> tensor<4x12xf32>
    return %concat : tensor<4x12xf32>
  }
  func.func @repeat(%arg0: tensor<4x6xf32>) -> tensor<4x18xf32> {
    %0 = tensor.empty() : tensor<4x3x6xf32>
    %broadcasted = linalg.broadcast ins(%arg0 : tensor<4x6xf32>) outs(%0 : tensor<4x3x6xf32>) dimensions = [1] 
    %1 = strew.view %broadcasted : (tensor<4x3x6xf32>) -> tensor<4x18xf32>
    return %1 : tensor<4x18xf32>
  }
  func.func @elementwise(%arg0: tensor<4x6xf32>) -> tensor<4x6xf32> {
    %0 = tensor.empty() : tensor<4x6xf32>
    %1 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%arg0 : tensor<4x6xf32>) outs(%0 : tensor<4x6xf32>) {
    ^bb0(%in: f32, %out: f32):
      %2 = math.exp %in : f32
      linalg.yield %2 : f32
    } -> tensor<4x6xf32>
    return %1 : tensor<4x6xf32>
  }
  func.func @splats(%arg0: f32) -> (tensor<4x6xf32>, tensor<4x6xf32>) {
    %cst = arith.constant 2.000000e+00 : f32
    %0 = tensor.empty() : tensor<4x6xf32>
    %1 = linalg.fill ins(%cst : f32) outs(%0 : tensor<4x6xf32>) -> tensor<4x6xf32>
    %2 = tensor.empty() : tensor<4x6xf32>
    %3 = linalg.fill ins(%arg0 : f32) outs(%2 : tensor<4x6xf32>) -> tensor<4x6xf32>
    return %1, %3 : tensor<4x6xf32>, tensor<4x6xf32>
  }
  func.func @softmax(%arg0: tensor<4x6xf32>) -> tensor<4x6xf32> {
    %0 = tensor.empty() : tensor<4xf32>
    %cst = arith.constant 0xFF800000 : f32
    %1 = linalg.fill ins(%cst : f32) outs(%0 : tensor<4xf32>) -> tensor<4xf32>
    %2 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["parallel", "reduction"]} ins(%arg0 : tensor<4x6xf32>) outs(%1 : tensor<4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %9 = arith.maxnumf %in, %out : f32
      linalg.yield %9 : f32
    } -> tensor<4xf32>
    %3 = tensor.empty() : tensor<4x6xf32>
    %4 = linalg.generic {indexing_maps = [#map, #map1, #map], iterator_types = ["parallel", "parallel"]} ins(%arg0, %2 : tensor<4x6xf32>, tensor<4xf32>) outs(%3 : tensor<4x6xf32>) {
    ^bb0(%in: f32, %in_1: f32, %out: f32):
      %9 = arith.subf %in, %in_1 : f32
      %10 = math.exp %9 : f32
      linalg.yield %10 : f32
    } -> tensor<4x6xf32>
    %cst_0 = arith.constant 0.000000e+00 : f32
    %5 = linalg.fill ins(%cst_0 : f32) outs(%0 : tensor<4xf32>) -> tensor<4xf32>
    %6 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["parallel", "reduction"]} ins(%4 : tensor<4x6xf32>) outs(%5 : tensor<4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %9 = arith.addf %in, %out : f32
      linalg.yield %9 : f32
    } -> tensor<4xf32>
    %7 = tensor.empty() : tensor<4x6xf32>
    %8 = linalg.generic {indexing_maps = [#map, #map1, #map], iterator_types = ["parallel", "parallel"]} ins(%4, %6 : tensor<4x6xf32>, tensor<4xf32>) outs(%7 : tensor<4x6xf32>) {
    ^bb0(%in: f32, %in_1: f32, %out: f32):
      %9 = arith.divf %in, %in_1 : f32
      linalg.yield %9 : f32
    } -> tensor<4x6xf32>
    return %8 : tensor<4x6xf32>
  }
  func.func @unread_outs(%arg0: tensor<4x6xf32>, %arg1: tensor<4x6xf32>) -> tensor<4x6xf32> {
    %0 = tensor.empty() : tensor<4x6xf32>
    %1 = linalg.exp ins(%arg0 : tensor<4x6xf32>) outs(%0 : tensor<4x6xf32>) -> tensor<4x6xf32>
    return %1 : tensor<4x6xf32>
  }
  func.func @calls(%arg0: tensor<4x6xf32>) -> tensor<24xf32> {
    %0 = strew.redistribute %arg0 to <@mesh, [shard(0)]> : tensor<4x6xf32>
    %1 = strew.view %0 : (tensor<4x6xf32>) -> tensor<24xf32>
    %2 = strew.redistribute %1 to <@mesh, [replicate]> : tensor<24xf32>
    return %2 : tensor<24xf32>
  }
}

