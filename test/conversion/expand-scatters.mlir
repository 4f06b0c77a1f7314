// RUN: strew-opt %s --strew-expand-scatters | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: strew-opt %s --strew-expand-scatters=cuda | FileCheck %s --check-prefixes=CHECK,CUDA

strew.mesh @mesh []
#scatter = {indexing_maps = [affine_map<(r, u) -> (u)>, affine_map<(r, u) -> (u)>, affine_map<(r, u) -> (r)>],
            iterator_types = ["parallel", "reduction"]}

// CHECK-LABEL: func.func @adds
// CHECK:       arith.extf
// CPU:         scf.for {{.*}} -> (tensor<32xf32>)
// CUDA-NOT:    scf.for
// CUDA:        arith.cmpi eq, {{.*}} {strew_host.position = 0 : i64}
// CHECK:       arith.addf {{.*}} : f32
// CHECK:       arith.truncf
func.func @adds(%table: tensor<32xbf16>, %ids: tensor<9xindex>, %updates: tensor<9xbf16>)
    -> tensor<32xbf16> attributes {strew.partitioned = @mesh} {
  %y = linalg.generic #scatter ins(%ids, %updates : tensor<9xindex>, tensor<9xbf16>) outs(%table : tensor<32xbf16>) {
  ^bb0(%id: index, %update: bf16, %old: bf16):
    %row = linalg.index 0 : index
    %hit = arith.cmpi eq, %id, %row : index
    %sum = arith.addf %old, %update : bf16
    %new = arith.select %hit, %sum, %old : bf16
    linalg.yield %new : bf16
  } -> tensor<32xbf16>
  return %y : tensor<32xbf16>
}

// Setting rounds nothing, so the table is not copied.
// CHECK-LABEL: func.func @sets
// CHECK-NOT:   f32
func.func @sets(%table: tensor<32xbf16>, %ids: tensor<9xindex>, %updates: tensor<9xbf16>)
    -> tensor<32xbf16> attributes {strew.partitioned = @mesh} {
  %y = linalg.generic #scatter ins(%ids, %updates : tensor<9xindex>, tensor<9xbf16>) outs(%table : tensor<32xbf16>) {
  ^bb0(%id: index, %update: bf16, %old: bf16):
    %row = linalg.index 0 : index
    %hit = arith.cmpi eq, %id, %row : index
    %new = arith.select %hit, %update, %old : bf16
    linalg.yield %new : bf16
  } -> tensor<32xbf16>
  return %y : tensor<32xbf16>
}
