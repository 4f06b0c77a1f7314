#include "transforms/normalize/IntegerRanges.h"

#include "dialect/Dialect.h"
#include "dialect/LocalProgram.h"
#include "dialect/rules/Body.h"
#include "dialect/rules/Tensors.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/SaveAndRestore.h"

#include <algorithm>
#include <cstdint>
#include <optional>

namespace mlir::strew {

using Predicate = arith::CmpIPredicate;

static unsigned widthOf(Value value) {
  return ConstantIntRanges::getStorageBitwidth(getElementTypeOrSelf(value));
}

static ConstantIntRanges anything(Value value) {
  return ConstantIntRanges::maxRange(widthOf(value));
}

/// The indices of a dimension of `size`, which may be dynamic.
static ConstantIntRanges indicesBelow(int64_t size) {
  const int64_t end = ShapedType::isDynamic(size) ? kMostElements : std::max<int64_t>(size, 1);
  return ConstantIntRanges::fromSigned(APInt(64, 0), APInt(64, end - 1));
}

Value getUncastIndex(Value value) {
  auto cast = value.getDefiningOp<arith::IndexCastOp>();
  return cast && widthOf(cast.getIn()) == widthOf(value) ? cast.getIn() : Value();
}

ConstantIntRanges IntegerRanges::of(Value value) {
  constexpr int kDeepest = 64;
  if (auto found = known.find(value); found != known.end())
    return found->second;
  if (depth == kDeepest)
    return anything(value);
  const llvm::SaveAndRestore deeper(depth, depth + 1);
  auto result = dyn_cast<OpResult>(value);
  ConstantIntRanges range = result ? ofResult(result) : ofArgument(cast<BlockArgument>(value));
  known.try_emplace(value, range);
  return range;
}

ConstantIntRanges IntegerRanges::ofAny(ValueRange values) {
  ConstantIntRanges range = of(values.front());
  for (Value value : values.drop_front())
    range = range.rangeUnion(of(value));
  return range;
}

ConstantIntRanges IntegerRanges::ofArgument(BlockArgument argument) {
  Operation *op = argument.getOwner()->getParentOp();
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    if (OpOperand *operand = structured.getMatchingOpOperand(argument);
        structured.isDpsInput(operand))
      return of(operand->get());
  auto loop = dyn_cast<scf::ForOp>(op);
  if (!loop || argument != loop.getInductionVar())
    return anything(argument);
  ConstantIntRanges lower = of(loop.getLowerBound());
  const APInt end = of(loop.getUpperBound()).smax();
  if (end.sle(lower.smin()))
    return lower;
  APInt last = end - 1;
  if (std::optional<APInt> step = of(loop.getStep()).getConstantValue();
      step && step->isStrictlyPositive() && lower.getConstantValue())
    last -= (last - lower.smin()).urem(*step);
  return ConstantIntRanges::fromSigned(lower.smin(), last);
}

ConstantIntRanges IntegerRanges::ofResult(OpResult result) {
  Operation *op = result.getOwner();
  const unsigned number = result.getResultNumber();
  if (isTensor(result) && llvm::is_contained(typeOf(result).getShape(), 0))
    return anything(result);
  if (auto dim = dyn_cast<tensor::DimOp>(op)) {
    std::optional<int64_t> index = dim.getConstantIndex();
    ArrayRef<int64_t> shape = typeOf(dim.getSource()).getShape();
    if (index && *index >= 0 && *index < std::ssize(shape) && ShapedType::isStatic(shape[*index]))
      return ConstantIntRanges::constant(APInt(64, shape[*index]));
    return indicesBelow(ShapedType::kDynamic);
  }
  if (auto index = dyn_cast<linalg::IndexOp>(op))
    return indicesBelow(
        op->getParentOfType<linalg::LinalgOp>().getStaticLoopRanges()[index.getDim()]);
  if (auto axis = dyn_cast<AxisIndexOp>(op))
    return indicesBelow(getAxis(axis).size);
  if (auto structured = dyn_cast<linalg::LinalgOp>(op)) {
    OpOperand *init = structured.getDpsInitOperand(number);
    return overwritesInit(structured, *init) ? of(structured.getBlock()->back().getOperand(number))
                                             : anything(result);
  }
  if (auto branch = dyn_cast<scf::IfOp>(op))
    return ofAny({branch.thenYield().getOperand(number), branch.elseYield().getOperand(number)});
  if (auto select = dyn_cast<arith::SelectOp>(op)) {
    Value yes = select.getTrueValue();
    Value no = select.getFalseValue();
    return given(of(yes), yes, select.getCondition(), true)
        .rangeUnion(given(of(no), no, select.getCondition(), false));
  }
  if (isa<tensor::ConcatOp, tensor::FromElementsOp>(op))
    return ofAny(op->getOperands());
  if (isa<tensor::ExtractOp, tensor::ExtractSliceOp, tensor::CastOp, tensor::BitcastOp, ViewOp,
          RedistributeOp>(op))
    return getElementTypeOrSelf(op->getOperand(0)).isIntOrIndex() ? of(op->getOperand(0))
                                                                  : anything(result);
  ConstantIntRanges range = anything(result);
  if (isa_and_present<arith::ArithDialect>(op->getDialect()) && isa<InferIntRangeInterface>(op))
    cast<InferIntRangeInterface>(op).inferResultRanges(
        llvm::map_to_vector<2>(op->getOperands(), [&](Value operand) { return of(operand); }),
        [&](Value, const ConstantIntRanges &inferred) { range = inferred; });
  return range;
}

ConstantIntRanges IntegerRanges::given(const ConstantIntRanges &range, Value value, Value condition,
                                       bool holds) {
  auto test = condition.getDefiningOp<arith::CmpIOp>();
  if (!test || test.getLhs() != value)
    return range;
  const ConstantIntRanges all = anything(value);
  const ConstantIntRanges other = of(test.getRhs());
  switch (holds ? test.getPredicate() : arith::invertPredicate(test.getPredicate())) {
  case Predicate::slt:
    return range.intersection(ConstantIntRanges::fromSigned(all.smin(), other.smax() - 1));
  case Predicate::sle:
    return range.intersection(ConstantIntRanges::fromSigned(all.smin(), other.smax()));
  case Predicate::sgt:
    return range.intersection(ConstantIntRanges::fromSigned(other.smin() + 1, all.smax()));
  case Predicate::sge:
    return range.intersection(ConstantIntRanges::fromSigned(other.smin(), all.smax()));
  case Predicate::ult:
    return range.intersection(ConstantIntRanges::fromUnsigned(all.umin(), other.umax() - 1));
  case Predicate::ule:
    return range.intersection(ConstantIntRanges::fromUnsigned(all.umin(), other.umax()));
  default:
    return range;
  }
}

/// The value of `condition` where `user` runs, if an assertion or a branch tells it.
static std::optional<bool> getTruth(Value condition, Operation *user, int steps = 4) {
  for (Operation *reader : condition.getUsers()) {
    if (isa<cf::AssertOp>(reader))
      if (Operation *later = reader->getBlock()->findAncestorOpInBlock(*user);
          later && reader->isBeforeInBlock(later))
        return true;
    if (auto branch = dyn_cast<scf::IfOp>(reader); branch && branch->isProperAncestor(user))
      return branch.getThenRegion().isAncestor(user->getParentRegion());
    if (const bool isAnd = isa<arith::AndIOp>(reader);
        steps > 0 && (isAnd || isa<arith::OrIOp>(reader)) &&
        getTruth(reader->getResult(0), user, steps - 1) == isAnd)
      return isAnd;
  }
  return std::nullopt;
}

IntegerRanges::Bounds IntegerRanges::at(OpFoldResult index, Operation *user) {
  if (std::optional<int64_t> number = getConstantIntValue(index))
    return {*number, *number};
  ConstantIntRanges range = of(cast<Value>(index));
  for (Value value = cast<Value>(index); value; value = getUncastIndex(value))
    for (Operation *reader : value.getUsers())
      if (auto test = dyn_cast<arith::CmpIOp>(reader))
        if (std::optional<bool> holds = getTruth(test, user))
          range = given(range, value, test, *holds);
  return {range.smin().getSExtValue(), range.smax().getSExtValue()};
}

} // namespace mlir::strew
