#include "dialect/rules/Body.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/STLExtras.h"

#include <optional>

namespace mlir::strew {

static bool isSubtraction(Operation *op) {
  return isa<arith::SubFOp, arith::SubIOp, complex::SubOp>(op);
}

static std::optional<Combiner> getCombiner(Operation *op) {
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

/// The float constant that a scalar is, or that all elements of a tensor are.
static std::optional<APFloat> getUniformFloat(Value value) {
  auto fill = value.getDefiningOp<linalg::FillOp>();
  APFloat number(0.0);
  return matchPattern(fill ? fill.value() : value, m_ConstantFloat(&number)) ? std::optional(number)
                                                                             : std::nullopt;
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

/// Scaling by infinity, or dividing by zero, turns pieces of opposite signs into NaN.
static bool isSafeScale(Value scale, bool divides) {
  if (auto element = dyn_cast<BlockArgument>(scale))
    if (auto op = dyn_cast<linalg::LinalgOp>(element.getOwner()->getParentOp()))
      scale = op.getMatchingOpOperand(element)->get();
  std::optional<APFloat> number = getUniformFloat(scale);
  return !number || (number->isFinite() && !(divides && number->isZero()));
}

/// The combiner of the result of `op`, some of whose operands are partial with `in`.
static std::optional<Combiner> traceOp(Operation *op, Combiner in, PartialFlow &flow) {
  auto isPartial = [&](unsigned operand) { return flow.values.contains(op->getOperand(operand)); };
  auto combineFrom = [&](unsigned first) {
    for (OpOperand &use : op->getOpOperands().drop_front(first))
      if (!flow.values.contains(use.get()) && (in == Combiner::Sum || in == Combiner::Prod))
        flow.onceOnly.emplace_back(&use, in);
    return in;
  };
  if (getCombiner(op) == in || (in == Combiner::Sum && isSubtraction(op)))
    return combineFrom(0);
  if (isa<arith::SelectOp>(op) && !isPartial(0))
    return combineFrom(1);
  if (isa<arith::ExtFOp>(op))
    return in;
  if (isa<arith::NegFOp>(op) && (in == Combiner::Max || in == Combiner::Min))
    return in == Combiner::Max ? Combiner::Min : Combiner::Max;
  if (in != Combiner::Sum)
    return std::nullopt;
  if (isa<arith::NegFOp, complex::NegOp, complex::ConjOp, complex::ReOp, complex::ImOp>(op))
    return in;
  // Partial sums of 16-bit floats may be kept wide, which complex numbers of them are not.
  if (isa<complex::CreateOp>(op) && !op->getOperand(0).getType().isFloat(16))
    return combineFrom(0);
  if (getCombiner(op) == Combiner::Prod && isPartial(0) != isPartial(1) &&
      isSafeScale(op->getOperand(isPartial(0) ? 1 : 0), /*divides=*/false))
    return in;
  if (isa<arith::DivFOp, complex::DivOp>(op) && !isPartial(1) &&
      isSafeScale(op->getOperand(1), /*divides=*/true))
    return in;
  return std::nullopt;
}

std::optional<PartialFlow> tracePartials(Block &body, ArrayRef<Value> sources, Combiner in) {
  PartialFlow flow;
  llvm::SmallDenseMap<Value, Combiner, 8> combiners;
  for (Value source : sources) {
    flow.values.insert(source);
    combiners[source] = in;
  }
  for (Operation &op : body) {
    std::optional<Combiner> met;
    for (Value operand : op.getOperands()) {
      auto known = combiners.find(operand);
      if (known == combiners.end()) {
        if (&op == &body.back())
          return std::nullopt;
        continue;
      }
      if (met && met != known->second)
        return std::nullopt;
      met = known->second;
    }
    if (!met)
      continue;
    if (&op == &body.back()) {
      flow.out = *met;
      break;
    }
    std::optional<Combiner> out = traceOp(&op, *met, flow);
    if (!out)
      return std::nullopt;
    flow.values.insert(op.getResult(0));
    combiners[op.getResult(0)] = *out;
  }
  for (Value value : flow.values)
    for (Operation *user : value.getUsers())
      if (user->getBlock() != &body)
        return std::nullopt;
  return flow;
}

} // namespace mlir::strew
