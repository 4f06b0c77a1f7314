// Front ends flatten batch and sequence, or batch and heads, to call a 2-D or 3-D product, and copy
// or broadcast its operands. Here such dimensions are kept apart and such copies become indexing.

#include "transforms/normalize/Assertions.h"
#include "transforms/normalize/Normalize.h"
#include "transforms/normalize/Rewrites.h"
#include "transforms/normalize/Rewriting.h"

#include "dialect/Elements.h"
#include "dialect/Likely.h"
#include "dialect/analysis/Products.h"
#include "dialect/analysis/Walk.h"
#include "dialect/rules/Tensors.h"
#include "dialect/rules/ViewGroups.h"
#include "support/DeadOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"

#include <optional>

namespace mlir::strew {

/// Drops the dimensions that `map` indexes with a constant.
static Value squeeze(RewriterBase &rewriter, Value tensor, AffineMap &map) {
  SmallVector<OpFoldResult> sizes;
  SmallVector<AffineExpr> loops;
  for (auto [expr, size] :
       llvm::zip(map.getResults(), tensor::getMixedSizes(rewriter, tensor.getLoc(), tensor))) {
    if (isa<AffineDimExpr>(expr)) {
      sizes.push_back(size);
      loops.push_back(expr);
    }
  }
  map = AffineMap::get(map.getNumDims(), 0, loops, map.getContext());
  return createView(rewriter, tensor.getLoc(), tensor, sizes);
}

/// Whether a linalg product converts its operands only as an einsum does.
static bool isPlainProduct(linalg::LinalgOp op, ArrayRef<AffineMap> maps) {
  Type element = getElementTypeOrSelf(op->getResult(0));
  Type given = getElementTypeOrSelf(op->getOperand(0));
  for (Operation &step : op.getBlock()->without_terminator()) {
    bool isExtension = isa<arith::ExtFOp, arith::ExtSIOp>(step) && !given.isInteger(1) &&
                       isa<BlockArgument>(step.getOperand(0));
    if (step.getNumResults() != 1 || step.getResult(0).getType() != element ||
        (isa<CastOpInterface>(step) && !isExtension))
      return false;
  }
  return isTensor(op->getOperand(0)) && isTensor(op->getOperand(1)) &&
         given == getElementTypeOrSelf(op->getOperand(1)) && op.getNumLoops() <= kMostLoops &&
         maps.back().isProjectedPermutation() &&
         maps.back().getNumResults() == op.getNumParallelLoops() &&
         getUnusedDimsBitVector(maps.drop_back()).none();
}

/// Replaces a product with an einsum of `inputs`. What a linalg op started from is added after it.
static void replaceProduct(RewriterBase &rewriter, Operation *op, SmallVector<Value> inputs,
                           SmallVector<AffineMap> maps) {
  Location loc = op->getLoc();
  rewriter.setInsertionPoint(op);
  for (auto [input, map] : llvm::zip(inputs, maps))
    input = squeeze(rewriter, input, map);
  Value result = rewriter.create<EinsumOp>(loc, op->getResult(0).getType(), inputs, maps);
  inheritAttributes(op, result.getDefiningOp());
  if (!isa<EinsumOp>(op)) {
    assertSizesAgree(op);
    result = addToInit(rewriter, loc, op->getOperand(2), result);
  }
  rewriter.replaceOp(op, result);
}

/// Reads the operands of a product from before their transposes and broadcasts. A linalg product
/// becomes an einsum if that changed anything, or if it `mustBeEinsum`.
static void foldCopies(RewriterBase &rewriter, Operation *op, bool mustBeEinsum) {
  std::optional<SmallVector<AffineMap>> maps = getSimpleMaps(op);
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  if (!maps || (structured && !isPlainProduct(structured, *maps)))
    return;
  SmallVector<Value> inputs = op->getOperands().take_front(2);
  bool changed = false;
  for (unsigned side : {0U, 1U}) {
    while (auto copy = inputs[side].getDefiningOp<linalg::LinalgOp>()) {
      std::optional<SmallVector<AffineMap>> copyMaps = getSimpleMaps(copy);
      if (!copyMaps || copy.getNumDpsInputs() != 1 || copy.getNumDpsInits() != 1 ||
          !copyMaps->back().isPermutation() || !isTensor(copy->getOperand(0)) ||
          !llvm::hasSingleElement(*copy.getBlock()) ||
          copy.getBlock()->front().getOperand(0) != copy.getBlock()->getArgument(0))
        break;
      AffineMap direct =
          copyMaps->front().compose(inversePermutation(copyMaps->back())).compose((*maps)[side]);
      if (getUnusedDimsBitVector({direct, (*maps)[1 - side]}).any())
        break;
      assertSizesAgree(copy);
      (*maps)[side] = direct;
      inputs[side] = copy->getOperand(0);
      changed = true;
    }
  }
  if (changed || (structured && mustBeEinsum))
    replaceProduct(rewriter, op, inputs, *maps);
}

void foldViewMatmul(func::FuncOp function) {
  SmallVector<Block *> blocks;
  WalkResult isPlanned = function.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (op->hasAttr(kResultShardingsAttr))
      return WalkResult::interrupt();
    if (isa<linalg::LinalgOp>(op))
      return WalkResult::skip();
    for (Region &region : op->getRegions())
      for (Block &block : region)
        blocks.push_back(&block);
    return WalkResult::advance();
  });
  if (isPlanned.wasInterrupted())
    return;

  IRRewriter rewriter(function.getContext());
  for (Block *block : blocks) {
    SmallVector<Operation *> rewritten = unflattenProducts(rewriter, *block);
    DenseSet<Operation *> unflattened(rewritten.begin(), rewritten.end());
    for (Operation &op : llvm::make_early_inc_range(*block)) {
      auto view = dyn_cast<ViewOp>(op);
      if (auto earlier = view ? view.getInput().getDefiningOp<ViewOp>() : nullptr) {
        rewriter.setInsertionPoint(view);
        auto sizes = getMixedValues(view.getType().getShape(), view.getSizes(), rewriter);
        auto create = earlier->hasAttr(kLikelyAttr) ? createLikelyView : createView;
        (void)replaceKeepingAttributes(rewriter, view,
                                       create(rewriter, view.getLoc(), view.getInput(), sizes));
      } else if (isProduct(&op)) {
        foldCopies(rewriter, &op, unflattened.contains(&op));
      }
    }
  }
  removeDeadOps(function);
  walkOutsideBodies(function, [](ViewOp view) {
    if (view->hasAttr(kLikelyAttr) && getPossiblyKeptDims(view).empty())
      view->removeDiscardableAttr(kLikelyAttr);
  });
}

} // namespace mlir::strew
