#include "dialect/attention/Scores.h"

#include "dialect/AttentionOp.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/STLExtras.h"

#include <limits>

namespace mlir::strew {

ScoreCode::ScoreCode(OpBuilder &builder, Block &region, double scale, Value product,
                     ValueRange elements)
    : b(builder), region(region), loc(region.getParentOp()->getLoc()), type(product.getType()),
      scale(scale) {
  mapping.map(region.getArgument(0),
              scale == 1 ? product : b.create<arith::MulFOp>(loc, product, constant(scale)));
  mapping.map(region.getArguments().drop_front(), elements);
  for (Operation &step : region.without_terminator())
    b.clone(step, mapping);
}

Value ScoreCode::constant(double number) const {
  return b.create<arith::ConstantOp>(loc, b.getFloatAttr(type, number));
}

Value ScoreCode::factor() const {
  return hasFactor(region) ? mapping.lookupOrDefault(region.back().getOperand(1)) : Value();
}

Value ScoreCode::weight(Value logSumExp) const {
  Value isEmpty = b.create<arith::CmpFOp>(loc, arith::CmpFPredicate::OEQ, logSumExp,
                                          constant(-std::numeric_limits<double>::infinity()));
  ArithBuilder math(b, loc);
  return b.create<math::ExpOp>(loc,
                               math.sub(score(), math.select(isEmpty, constant(0), logSumExp)));
}

Value ScoreCode::changeOf(Operation &step, ArrayRef<Value> changes) const {
  ArithBuilder math(b, loc);
  auto wide = [&](Value value) {
    return convertScalarToDtype(b, loc, mapping.lookupOrDefault(value), type, false);
  };
  auto times = [&](Value change, Value value) {
    return change ? math.mul(change, wide(value)) : change;
  };
  auto negate = [&](Value change) {
    return change ? b.create<arith::NegFOp>(loc, change) : change;
  };
  auto plus = [&](Value first, Value second) {
    if (first && second)
      return math.add(first, second);
    return first ? first : second;
  };
  auto orZero = [&](Value change) { return change ? change : constant(0); };
  Value result = step.getResult(0), first = step.getOperand(0), last = step.getOperands().back();
  if (isa<arith::AddFOp>(step))
    return plus(changes[0], changes[1]);
  if (isa<arith::SubFOp>(step))
    return plus(changes[0], negate(changes[1]));
  if (isa<arith::MulFOp>(step))
    return plus(times(changes[0], last), times(changes[1], first));
  if (isa<arith::DivFOp>(step))
    return b.create<arith::DivFOp>(loc, plus(changes[0], negate(times(changes[1], result))),
                                   wide(last));
  if (isa<arith::NegFOp>(step))
    return negate(changes[0]);
  if (isa<arith::SelectOp>(step))
    return math.select(mapping.lookupOrDefault(first), orZero(changes[1]), orZero(changes[2]));
  if (isa<math::TanhOp>(step))
    return math.mul(changes[0], math.sub(constant(1), times(wide(result), result)));
  if (isa<math::ExpOp>(step))
    return times(changes[0], result);
  if (isa<math::LogOp>(step))
    return b.create<arith::DivFOp>(loc, changes[0], wide(first));
  // The verifier leaves only conversions.
  return changes[0];
}

Value ScoreCode::gradient(unsigned argument, Value weight, Value weightGrad, Value mean) const {
  DenseMap<Value, Value> changes{{region.getArgument(argument), constant(argument ? 1 : scale)}};
  for (Operation &step : region.without_terminator()) {
    auto given =
        llvm::map_to_vector(step.getOperands(), [&](Value each) { return changes.lookup(each); });
    if (llvm::any_of(given, [](Value change) { return change != nullptr; }) &&
        isa<FloatType>(step.getResult(0).getType()))
      changes[step.getResult(0)] = changeOf(step, given);
  }
  Value slope = changes.lookup(region.back().getOperand(0));
  if (!slope)
    return constant(0);
  ArithBuilder math(b, loc);
  if (Value kept = factor())
    weightGrad = math.mul(weightGrad, kept);
  return math.mul(math.mul(weight, math.sub(weightGrad, mean)), slope);
}

bool addsBias(Block &region) {
  DenseSet<Value> unbiased{region.getArgument(0)};
  auto isUnbiased = [&](Value value) {
    return unbiased.contains(value) || matchPattern(value, m_NegInfFloat());
  };
  auto keepsUnbiased = [&](Operation &step) {
    if (isa<arith::SelectOp>(step))
      return llvm::all_of(step.getOperands().drop_front(), isUnbiased);
    bool scales =
        isa<arith::MulFOp, arith::DivFOp>(step) && matchPattern(step.getOperand(1), m_Constant());
    return (scales || isa<math::TanhOp>(step)) && isUnbiased(step.getOperand(0));
  };
  for (Operation &step : region.without_terminator())
    if (keepsUnbiased(step))
      unbiased.insert(step.getResult(0));
  return !isUnbiased(region.back().getOperand(0));
}

namespace {

/// Follows the changed score back through selects, sums and conversions.
class HidingFinder {
public:
  HidingFinder(OpBuilder &builder, Block &region, ValueRange elements, double ceiling)
      : b(builder), loc(region.getParentOp()->getLoc()), ceiling(ceiling),
        ofScore(findDependents(region.getArgument(0))) {
    mapping.map(region.getArguments().drop_front(), elements);
    for (Operation &step : region.without_terminator())
      if (llvm::none_of(step.getResults(), [&](Value each) { return ofScore.contains(each); }))
        b.clone(step, mapping);
  }

  /// Null stands for false.
  Value hides(Value value) {
    if (!found.contains(value)) {
      Value answer = derive(value);
      found[value] = answer;
    }
    return found[value];
  }

private:
  Value truth(bool holds) { return b.create<arith::ConstantOp>(loc, b.getBoolAttr(holds)); }

  Value derive(Value value) {
    if (FloatAttr number; matchPattern(value, m_Constant(&number)))
      return number.getValueAsDouble() <= ceiling ? truth(true) : Value();
    Operation *step = value.getDefiningOp();
    bool isInside = ofScore.contains(value) || mapping.contains(value);
    if (auto select = dyn_cast_if_present<arith::SelectOp>(step);
        select && isInside && !ofScore.contains(select.getCondition())) {
      Value ifTrue = hides(select.getTrueValue()), ifFalse = hides(select.getFalseValue());
      if (!ifTrue && !ifFalse)
        return nullptr;
      return b.createOrFold<arith::SelectOp>(loc, mapping.lookupOrDefault(select.getCondition()),
                                             ifTrue ? ifTrue : truth(false),
                                             ifFalse ? ifFalse : truth(false));
    }
    if (isInside && isa_and_present<arith::ExtFOp, arith::TruncFOp>(step))
      return hides(step->getOperand(0));
    if (!ofScore.contains(value)) {
      Type wide = value.getType().isF64() ? value.getType() : b.getF32Type();
      return b.create<arith::CmpFOp>(
          loc, arith::CmpFPredicate::OLE,
          convertScalarToDtype(b, loc, mapping.lookupOrDefault(value), wide, false),
          b.create<arith::ConstantOp>(loc, b.getFloatAttr(wide, ceiling)));
    }
    if (!isa_and_present<arith::AddFOp>(step))
      return nullptr;
    Value first = hides(step->getOperand(0)), second = hides(step->getOperand(1));
    if (first && second)
      return b.createOrFold<arith::OrIOp>(loc, first, second);
    return first ? first : second;
  }

  OpBuilder &b;
  Location loc;
  double ceiling;
  DenseSet<Value> ofScore;
  IRMapping mapping;
  DenseMap<Value, Value> found;
};

} // namespace

Value computeIsHidden(OpBuilder &builder, Block &region, ValueRange elements, double ceiling) {
  return HidingFinder(builder, region, elements, ceiling).hides(region.back().getOperand(0));
}

} // namespace mlir::strew
