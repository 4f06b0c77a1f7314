#include "dialect/rules/Body.h"

#include "dialect/Elements.h"
#include "dialect/rules/KnownFloats.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SetVector.h"

#include <optional>

namespace mlir::strew {

bool isSubtraction(Operation *op) { return isa<arith::SubFOp, arith::SubIOp, complex::SubOp>(op); }

std::optional<Combiner> getCombiner(Operation *op) {
  if (isa<arith::AddFOp, arith::AddIOp, complex::AddOp>(op))
    return Combiner::Sum;
  if (isa<arith::MulFOp, arith::MulIOp, complex::MulOp>(op))
    return Combiner::Prod;
  if (isa<arith::MaximumFOp, arith::MaxSIOp>(op))
    return Combiner::Max;
  if (isa<arith::MinimumFOp, arith::MinSIOp>(op))
    return Combiner::Min;
  if (op->getNumResults() != 1 || !op->getResult(0).getType().isInteger(1))
    return std::nullopt;
  // As a signed number, true is -1.
  if (isa<arith::AndIOp, arith::MinUIOp>(op))
    return Combiner::Max;
  if (isa<arith::OrIOp, arith::MaxUIOp>(op))
    return Combiner::Min;
  return isa<arith::XOrIOp>(op) ? std::optional(Combiner::Sum) : std::nullopt;
}

bool isFilledWithNumber(Value tensor) {
  std::optional<APFloat> number = getUniformFloat(tensor);
  return number && !number->isNaN();
}

/// The combiner with which `op` folds a term into its operand `use`.
static std::optional<Combiner> getStep(OpOperand &use, Value init) {
  Operation *op = use.getOwner();
  if (isSubtraction(op) && use.getOperandNumber() == 0)
    return Combiner::Sum;
  // These skip NaN, so from a number they give a number, and numbers combine as with maximumf.
  if (isa<arith::MaxNumFOp, arith::MinNumFOp>(op) && isFilledWithNumber(init))
    return isa<arith::MaxNumFOp>(op) ? Combiner::Max : Combiner::Min;
  // Only sums are kept wide, and a rank's piece of a product would not fit 8 bits.
  if (isa<arith::MulFOp>(op) && isFloat8(use.get().getType()))
    return std::nullopt;
  return getCombiner(op);
}

std::optional<Combiner> getAccumulation(linalg::LinalgOp op, OpOperand &init) {
  Block *body = op.getBlock();
  if (init.getOperandNumber() >= body->getNumArguments())
    return std::nullopt;
  OpOperand *yielded = op.getMatchingYieldValue(&init);
  llvm::SmallSetVector<Value, 4> running;
  running.insert(op.getMatchingBlockArgument(&init));
  std::optional<Combiner> combiner;
  auto isRunning = [&](Value value) { return running.contains(value); };
  for (Operation &step : body->without_terminator()) {
    auto count = llvm::count_if(step.getOperands(), isRunning);
    if (count == 0)
      continue;
    auto select = dyn_cast<arith::SelectOp>(step);
    if (!select || count != 2 || isRunning(select.getCondition())) {
      OpOperand &use = *llvm::find_if(step.getOpOperands(),
                                      [&](OpOperand &use) { return isRunning(use.get()); });
      std::optional<Combiner> next = getStep(use, init.get());
      if (count != 1 || !next || (combiner && combiner != next))
        return std::nullopt;
      combiner = next;
    }
    running.insert(step.getResult(0));
  }
  for (Value value : running)
    for (OpOperand &use : value.getUses())
      if (use.getOwner()->getBlock() != body ||
          (use.getOwner() == body->getTerminator() && &use != yielded))
        return std::nullopt;
  return isRunning(yielded->get()) ? combiner : std::nullopt;
}

bool overwritesInit(linalg::LinalgOp op, OpOperand &init) {
  AffineMap map = op.getMatchingIndexingMap(&init);
  unsigned loops = 0;
  for (auto [expr, size] : llvm::zip(map.getResults(), op.getShape(&init))) {
    if (isa<AffineDimExpr>(expr))
      ++loops;
    else if (size != 1)
      return false;
  }
  return loops == map.getNumDims() && map.isProjectedPermutation(/*allowZeroInResults=*/true);
}

Value getScalarRead(linalg::LinalgOp op, OpOperand &use) {
  if (use.getOwner() != op) {
    auto extract = dyn_cast<tensor::ExtractOp>(use.getOwner());
    return extract && extract->getBlock() == op.getBlock() ? extract.getResult() : Value();
  }
  if (use.getOperandNumber() >= op.getBlock()->getNumArguments())
    return {};
  return op.getMatchingBlockArgument(&use);
}

} // namespace mlir::strew
