#include "transforms/normalize/Rewriting.h"

#include "dialect/Dialect.h"
#include "dialect/Elements.h"
#include "dialect/rules/Sizes.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Iterators.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>

namespace mlir::strew {

Value createView(OpBuilder &builder, Location loc, Value input, ArrayRef<OpFoldResult> sizes) {
  auto [shape, dynamicSizes] = decomposeMixedValues(sizes);
  auto type = cast<RankedTensorType>(input.getType()).clone(shape);
  auto fits = [&](Value value) {
    return value.getType() == type && llvm::all_of(llvm::seq(type.getRank()), [&](int64_t dim) {
             return isSizeOf(sizes[dim], value, dim);
           });
  };
  // A view whose strategy is on record stays, with its users.
  auto earlier = input.getDefiningOp<ViewOp>();
  if (!fits(input) && earlier && !earlier->hasAttr(kResultShardingsAttr))
    input = earlier.getInput();
  return fits(input) ? input : ViewOp::create(builder, loc, type, input, dynamicSizes);
}

void replaceKeepingAttributes(RewriterBase &rewriter, Operation *op, Value replacement) {
  if (Operation *heir = replacement.getDefiningOp(); heir && replacement.use_empty())
    inheritAttributes(op, heir);
  rewriter.replaceOp(op,
                     castTensor(rewriter, op->getLoc(), replacement, op->getResult(0).getType()));
}

void eraseDeadOps(Operation *root) {
  root->walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
    if (op != root && op->getNumResults() > 0 && isOpTriviallyDead(op))
      op->erase();
  });
}

} // namespace mlir::strew
