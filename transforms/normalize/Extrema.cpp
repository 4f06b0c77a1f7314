// Brings reductions that take a maximum or minimum into the forms that ranks can divide.

#include "transforms/normalize/Rewrites.h"

#include "dialect/Elements.h"
#include "dialect/rules/ArgReduction.h"
#include "dialect/rules/Body.h"
#include "transforms/normalize/Rewriting.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/STLExtras.h"

#include <optional>

namespace mlir::strew {

/// Whether `select(compare(a, b), a, b)` is the larger or the smaller of the two.
static std::optional<Combiner> getDirection(Operation *compare) {
  using Integer = arith::CmpIPredicate;
  using Float = arith::CmpFPredicate;
  auto integers = dyn_cast<arith::CmpIOp>(compare);
  auto floats = dyn_cast<arith::CmpFOp>(compare);
  auto isOneOf = [&](ArrayRef<Integer> whole, ArrayRef<Float> real) {
    return (integers && llvm::is_contained(whole, integers.getPredicate())) ||
           (floats && llvm::is_contained(real, floats.getPredicate()));
  };
  if (isOneOf({Integer::sgt, Integer::sge}, {Float::OGT, Float::OGE}))
    return Combiner::Max;
  if (isOneOf({Integer::slt, Integer::sle}, {Float::OLT, Float::OLE}))
    return Combiner::Min;
  return std::nullopt;
}

LogicalResult nameExtremum(linalg::LinalgOp op, OpOperand &init, RewriterBase &rewriter) {
  auto select = op.getMatchingYieldValue(&init)->get().getDefiningOp<arith::SelectOp>();
  Operation *compare = select ? select.getCondition().getDefiningOp() : nullptr;
  std::optional<Combiner> direction = compare ? getDirection(compare) : std::nullopt;
  if (!direction || select->getBlock() != op.getBlock() || op.getNumReductionLoops() == 0 ||
      matchArgReduction(op))
    return failure();
  Value yes = select.getTrueValue();
  Value no = select.getFalseValue();
  if (llvm::equal(compare->getOperands(), ValueRange{no, yes}))
    direction = direction == Combiner::Max ? Combiner::Min : Combiner::Max;
  else if (!llvm::equal(compare->getOperands(), ValueRange{yes, no}))
    return failure();
  rewriter.setInsertionPoint(select);
  // A NaN fails the comparison, so it is skipped as long as the running value is a number.
  if (isa<arith::CmpIOp>(compare))
    rewriter.replaceOp(select, combine(rewriter, select.getLoc(), *direction, yes, no));
  else if (no != op.getMatchingBlockArgument(&init) || !isFilledWithNumber(init.get()))
    return failure();
  else if (direction == Combiner::Max)
    rewriter.replaceOpWithNewOp<arith::MaxNumFOp>(select, yes, no);
  else
    rewriter.replaceOpWithNewOp<arith::MinNumFOp>(select, yes, no);
  return success();
}

LogicalResult expandSoftmax(linalg::SoftmaxOp op, PatternRewriter &rewriter) {
  Operation *before = op->getPrevNode();
  FailureOr<SmallVector<Value>> results = op.decomposeOperation(rewriter);
  if (failed(results))
    return failure();
  // Upstream starts the maximum from NaN. That differs only where the softmax is NaN anyway.
  for (Operation *made = op->getPrevNode(); made != before; made = made->getPrevNode()) {
    auto fill = dyn_cast<linalg::FillOp>(made);
    if (APFloat start(0.0);
        !fill || !matchPattern(fill.value(), m_ConstantFloat(&start)) || !start.isNaN())
      continue;
    OpBuilder builder(fill);
    fill.getInputsMutable().assign(
        createIdentity(builder, fill.getLoc(), fill.value().getType(), Combiner::Max));
  }
  return replaceKeepingAttributes(rewriter, op, results.value().front());
}

} // namespace mlir::strew
