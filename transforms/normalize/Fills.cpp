// A tensor whose elements are all alike becomes a linalg.fill, which each rank makes at its size.

#include "transforms/normalize/Rewrites.h"

#include "dialect/rules/Tensors.h"
#include "transforms/normalize/Rewriting.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Complex/IR/Complex.h"

namespace mlir::strew {

static void replaceWithFill(RewriterBase &rewriter, Operation *op, Value scalar,
                            ValueRange dynamicSizes) {
  Value empty =
      rewriter.create<tensor::EmptyOp>(op->getLoc(), op->getResult(0).getType(), dynamicSizes);
  replaceKeepingAttributes(
      rewriter, op, rewriter.create<linalg::FillOp>(op->getLoc(), scalar, empty).getResult(0));
}

void normalizeOp(RewriterBase &rewriter, tensor::SplatOp op) {
  replaceWithFill(rewriter, op, op.getInput(), op.getDynamicSizes());
}

static void replaceSplat(RewriterBase &rewriter, arith::ConstantOp op) {
  auto splat = dyn_cast<SplatElementsAttr>(op.getValue());
  if (!splat || !isTensor(op) || op->use_empty() || op->getParentOfType<linalg::LinalgOp>())
    return;
  rewriter.setInsertionPoint(op);
  auto value = splat.getSplatValue<Attribute>();
  Value scalar;
  if (auto parts = dyn_cast<ArrayAttr>(value))
    scalar = rewriter.create<complex::ConstantOp>(op.getLoc(), splat.getElementType(), parts);
  else
    scalar = rewriter.create<arith::ConstantOp>(op.getLoc(), cast<TypedAttr>(value));
  replaceWithFill(rewriter, op, scalar, {});
}

void normalizeUniform(RewriterBase &rewriter, Operation *op) {
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return replaceSplat(rewriter, constant);
  if (!isa<ViewOp, tensor::ExtractSliceOp>(op))
    return;
  // Only static ones, so that no check of a dynamic size is lost.
  auto fill = op->getOperand(0).getDefiningOp<linalg::FillOp>();
  if (!fill || op->getNumOperands() > 1 || !typeOf(op->getOperand(0)).hasStaticShape() ||
      !typeOf(op->getResult(0)).hasStaticShape())
    return;
  rewriter.setInsertionPoint(op);
  replaceWithFill(rewriter, op, fill.value(), {});
}

} // namespace mlir::strew
