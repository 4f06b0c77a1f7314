#include "dialect/IndexedOps.h"
#include "dialect/rules/Models.h"

#include "llvm/ADT/STLExtras.h"

namespace mlir::strew {

Rule getGroupedRule(Operation *op) {
  Rule rule = getWholeRule(op);
  auto forward = dyn_cast<GroupedMatmulOp>(op);
  const SmallVector<AffineMap> maps =
      forward ? forward.getIndexingMaps() : cast<GroupedMatmulGradOp>(op).getIndexingMaps();
  rule.factors.resize(GroupedLoop::kCount, {0, Factor::Kind::Reduced});
  for (auto [tensor, map] : llvm::zip_equal(rule.tensors, maps)) {
    for (auto [index, dim, size] : llvm::enumerate(tensor.dims, tensor.type.getShape())) {
      dim.factor = static_cast<int>(map.getDimPosition(index));
      if (int64_t &known = rule.factors[dim.factor].size; ShapedType::isStatic(known))
        known = size;
    }
  }
  for (const DimRule &dim : rule.tensors.back().dims)
    rule.factors[dim.factor].kind = Factor::Kind::Parallel;
  rule.tensors.back().combiner = Combiner::Sum;
  // A rank counts the runs' bounds from its own first row.
  rule.factors[GroupedLoop::kRow].contiguous = true;
  rule.productLoops = GroupedLoop::kCount;
  rule.isGrouped = true;
  rule.routing = Routing::Runs;
  (forward ? rule.tensors[1] : rule.tensors.back()).dims.front().spare = GroupedLoop::kRow;
  return rule;
}

} // namespace mlir::strew
