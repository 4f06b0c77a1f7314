// A tensor whose elements are all alike becomes a linalg.fill, which each rank makes at its size.

#include "transforms/normalize/Rewrites.h"

#include "dialect/rules/Tensors.h"
#include "transforms/normalize/Rewriting.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

#include <utility>

namespace mlir::strew {

static LogicalResult replaceWithFill(RewriterBase &rewriter, Operation *op, Value scalar,
                                     ValueRange dynamicSizes = {}) {
  Value empty =
      rewriter.create<tensor::EmptyOp>(op->getLoc(), op->getResult(0).getType(), dynamicSizes);
  return replaceKeepingAttributes(
      rewriter, op, rewriter.create<linalg::FillOp>(op->getLoc(), scalar, empty).getResult(0));
}

static LogicalResult fillSplat(tensor::SplatOp op, PatternRewriter &rewriter) {
  return replaceWithFill(rewriter, op, op.getInput(), op.getDynamicSizes());
}

static LogicalResult fillConstant(arith::ConstantOp op, PatternRewriter &rewriter) {
  auto splat = dyn_cast<SplatElementsAttr>(op.getValue());
  if (!splat || !isTensor(op) || op->use_empty() || op->getParentOfType<linalg::LinalgOp>())
    return failure();
  auto value = splat.getSplatValue<Attribute>();
  if (auto parts = dyn_cast<ArrayAttr>(value))
    return replaceWithFill(
        rewriter, op,
        rewriter.create<complex::ConstantOp>(op.getLoc(), splat.getElementType(), parts));
  return replaceWithFill(rewriter, op,
                         rewriter.create<arith::ConstantOp>(op.getLoc(), cast<TypedAttr>(value)));
}

/// Only static ones, so that no check of a dynamic size is lost.
template <typename Op>
static LogicalResult fillPartOfFill(Op op, PatternRewriter &rewriter) {
  auto fill = op->getOperand(0).template getDefiningOp<linalg::FillOp>();
  if (!fill || op->getNumOperands() > 1 || !typeOf(op->getOperand(0)).hasStaticShape() ||
      !op.getType().hasStaticShape())
    return failure();
  return replaceWithFill(rewriter, op, fill.value());
}

void fillUniformTensors(func::FuncOp function) {
  RewritePatternSet patterns(function.getContext());
  patterns.add(fillSplat).add(fillConstant);
  patterns.add(fillPartOfFill<ViewOp>).add(fillPartOfFill<tensor::ExtractSliceOp>);
  walkAndApplyPatterns(function, std::move(patterns));
}

} // namespace mlir::strew
