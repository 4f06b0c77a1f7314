#include "conversion/fuse/Passes.h"
#include "conversion/ir/Strides.h"
#include "dialect/Dialect.h"

#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Dialect/Affine/Transforms/Transforms.h"
#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

namespace mlir::strew {

using linalg::GenericOp;

namespace {

/// Strides cannot express a map that divides, so the body fetches such an input itself.
void gatherNonlinearInputs(IRRewriter &rewriter, GenericOp op) {
  for (OpOperand *input : op.getDpsInputOperands()) {
    AffineMap map = op.getMatchingIndexingMap(input);
    if (isLinear(map))
      continue;
    rewriter.setInsertionPointToStart(op.getBody());
    SmallVector<Value> loops;
    for (unsigned loop : llvm::seq(op.getNumLoops()))
      loops.push_back(rewriter.create<linalg::IndexOp>(op.getLoc(), loop));
    SmallVector<Value> indices = *affine::expandAffineMap(rewriter, op.getLoc(), map, loops);
    rewriter.replaceAllUsesWith(
        op.getMatchingBlockArgument(input),
        rewriter.create<tensor::ExtractOp>(op.getLoc(), input->get(), indices));
  }
}

/// An element that only kernels need is read by them, so that a GPU need not send it to the host.
void sinkExtract(IRRewriter &rewriter, tensor::ExtractOp op) {
  auto isInKernel = [](Operation *user) { return user->getParentOfType<GenericOp>(); };
  if (isInKernel(op) || !llvm::all_of(op->getUsers(), isInKernel))
    return;
  for (OpOperand &use : llvm::make_early_inc_range(op->getUses())) {
    rewriter.setInsertionPoint(use.getOwner());
    use.set(rewriter.clone(*op)->getResult(0));
  }
  rewriter.eraseOp(op);
}

/// What is the same in every iteration and needs the host is computed before the kernel.
void hoistFromBody(Operation *op) {
  auto generic = op->getParentOfType<GenericOp>();
  if (!generic)
    return;
  for (Value operand : op->getOperands()) {
    if (!generic.getRegion().isAncestor(operand.getParentRegion()))
      continue;
    if (!matchPattern(operand, m_Constant()))
      return;
    operand.getDefiningOp()->moveBefore(generic);
  }
  op->moveBefore(generic);
}

} // namespace

void simplifyBodies(func::FuncOp function) {
  IRRewriter rewriter(function.getContext());
  function.walk([&](GenericOp op) {
    rewriter.setInsertionPoint(op);
    if (op.getNumResults() > 1)
      op = linalg::deduplicateOperandsAndRemoveDeadResults(rewriter, op, /*removeOutputs=*/true)
               .value_or(op);
    gatherNonlinearInputs(rewriter, op);
  });
  function.walk([&](tensor::ExtractOp op) { sinkExtract(rewriter, op); });
  function.walk([](Operation *op) {
    if (isa<tensor::DimOp, AxisIndexOp>(op) ||
        (isa<arith::ConstantOp>(op) && isa<TensorType>(op->getResult(0).getType())))
      hoistFromBody(op);
  });

  RewritePatternSet patterns(function.getContext());
  affine::populateAffineExpandIndexOpsPatterns(patterns);
  populateAffineToStdConversionPatterns(patterns);
  walkAndApplyPatterns(function, std::move(patterns));
}

} // namespace mlir::strew
