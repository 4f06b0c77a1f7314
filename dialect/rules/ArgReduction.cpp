// The body of an arg reduction sees its values only through comparisons, so running it on one
// example of each way in which a new element can compare with the running one tells all that it
// does.

#include "dialect/rules/ArgReduction.h"

#include "dialect/Elements.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"

#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <utility>

namespace mlir::strew {
namespace {

/// The scalars of the body: the new element, its position, and the running two.
struct Scalars {
  OpOperand *values = nullptr;
  /// Null where the position is a `linalg.index`.
  OpOperand *positions = nullptr;
  OpOperand *bestValue = nullptr;
  OpOperand *bestPosition = nullptr;
  SmallVector<Value> position;
  bool hasUnsignedValues = false;
  bool hasUnsignedPositions = false;
};

using Policy = ArgReduction::Policy;

struct Step {
  double value;
  bool takesPosition;
};

} // namespace

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

static bool isSame(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

/// Whether `step` orders integers as unsigned or as signed, if it orders them.
static std::optional<bool> ordersUnsigned(Operation &step) {
  if (auto compare = dyn_cast<arith::CmpIOp>(step))
    return compare.getPredicate() < arith::CmpIPredicate::slt
               ? std::nullopt
               : std::optional(compare.getPredicate() >= arith::CmpIPredicate::ult);
  if (isa<arith::MaxSIOp, arith::MinSIOp, arith::MaxUIOp, arith::MinUIOp>(step))
    return isa<arith::MaxUIOp, arith::MinUIOp>(step);
  return std::nullopt;
}

/// Whether the body uses values and positions only to compare them with their like, in one order,
/// and to pick one. Notes that order in `scalars`.
static bool onlyCompares(linalg::LinalgOp op, Scalars &scalars) {
  enum class Sort : uint8_t { Value, Position, Truth };
  // Probes try every pair of booleans, so the body may do anything with those.
  Sort ofValues =
      getElementTypeOrSelf(scalars.values->get()).isInteger(1) ? Sort::Truth : Sort::Value;
  DenseMap<Value, Sort> sorts{{op.getMatchingBlockArgument(scalars.values), ofValues},
                              {op.getMatchingBlockArgument(scalars.bestValue), ofValues},
                              {op.getMatchingBlockArgument(scalars.bestPosition), Sort::Position}};
  for (Value position : scalars.position)
    sorts[position] = Sort::Position;
  bool hasSignedValues = false;
  for (Operation &step : op.getBlock()->without_terminator()) {
    if (step.getNumResults() != 1)
      return false;
    if (sorts.contains(step.getResult(0)))
      continue;
    std::optional<bool> isUnsigned = ordersUnsigned(step);
    bool compares = isa<arith::CmpFOp, arith::CmpIOp>(step);
    bool picks = !compares && (isUnsigned.has_value() ||
                               isa<arith::SelectOp, arith::MaximumFOp, arith::MinimumFOp,
                                   arith::MaxNumFOp, arith::MinNumFOp>(step));
    if (!(compares || picks || isa<arith::AndIOp, arith::OrIOp, arith::XOrIOp>(step)) ||
        !llvm::all_of(step.getOperands(), [&](Value operand) { return sorts.contains(operand); }))
      return false;
    Sort sort = sorts[step.getOperands().back()];
    if (sorts[step.getOperands().take_back(2).front()] != sort ||
        (!compares && !picks && sort != Sort::Truth))
      return false;
    sorts[step.getResult(0)] = compares ? Sort::Truth : sort;
    hasSignedValues |= sort == Sort::Value && isUnsigned == false;
    scalars.hasUnsignedValues |= sort == Sort::Value && isUnsigned == true;
    scalars.hasUnsignedPositions |= sort == Sort::Position && isUnsigned == true;
  }
  return !(hasSignedValues && scalars.hasUnsignedValues);
}

/// Runs the body on an element that lies `distance` after the running one.
static std::optional<Step> probe(linalg::LinalgOp op, const Scalars &scalars, double value,
                                 double best, int distance) {
  Builder builder(op.getContext());
  DenseMap<Value, Attribute> known;
  auto bind = [&](Value scalar, double number) {
    Type type = scalar.getType();
    known[scalar] = isa<FloatType>(type)
                        ? Attribute(builder.getFloatAttr(type, number))
                        : builder.getIntegerAttr(type, static_cast<int64_t>(number));
  };
  bind(op.getMatchingBlockArgument(scalars.values), value);
  bind(op.getMatchingBlockArgument(scalars.bestValue), best);
  bind(op.getMatchingBlockArgument(scalars.bestPosition), 2);
  for (Value position : scalars.position)
    bind(position, 2 + distance);
  for (Operation &step : op.getBlock()->without_terminator()) {
    if (known.contains(step.getResult(0)))
      continue;
    auto operands =
        llvm::map_to_vector(step.getOperands(), [&](Value v) { return known.lookup(v); });
    // Folding may reorder an op's operands, so it gets a copy.
    OwningOpRef<Operation *> copy = step.clone();
    SmallVector<OpFoldResult> folded;
    if (failed(copy.get()->fold(operands, folded)) || folded.empty())
      return std::nullopt;
    auto same = dyn_cast<Value>(folded.front());
    known[step.getResult(0)] = same ? known.lookup(same) : cast<Attribute>(folded.front());
  }
  Attribute result = known.lookup(op.getMatchingYieldValue(scalars.bestValue)->get());
  auto position = dyn_cast_if_present<IntegerAttr>(
      known.lookup(op.getMatchingYieldValue(scalars.bestPosition)->get()));
  if (!result || !position)
    return std::nullopt;
  auto number = dyn_cast<FloatAttr>(result);
  return Step{number ? number.getValueAsDouble()
                     : static_cast<double>(cast<IntegerAttr>(result).getValue().getSExtValue()),
              position.getValue() != 2};
}

static std::optional<Policy> findPolicy(linalg::LinalgOp op, const Scalars &scalars) {
  auto gives = [&](double value, double best, double result, bool takes) {
    std::optional<Step> step = probe(op, scalars, value, best, 1);
    // The first element may be at the position from which the search starts.
    std::optional<Step> first = probe(op, scalars, value, best, 0);
    return step && isSame(step->value, result) && step->takesPosition == takes && first &&
           isSame(first->value, result);
  };
  Policy policy{.isUnsigned = scalars.hasUnsignedValues};
  // Even a boolean has these two, as a signed number.
  double low = policy.isUnsigned ? 0 : -1, high = low + 1;
  if (gives(low, high, low, true) && gives(high, low, low, false))
    policy.direction = Combiner::Min;
  else if (!gives(high, low, high, true) || !gives(low, high, high, false))
    return std::nullopt;
  policy.lastWinsTies = gives(low, low, low, true);
  if (!gives(low, low, low, policy.lastWinsTies) || !gives(high, high, high, policy.lastWinsTies))
    return std::nullopt;
  if (!isa<FloatType>(getElementTypeOrSelf(scalars.values->get())))
    return policy;
  if (gives(kNan, 1, 1, false))
    return policy;
  policy.nans = gives(kNan, 1, kNan, true) ? NanRule::Wins : NanRule::Ends;
  if (!gives(1, kNan, kNan, false))
    return std::nullopt;
  policy.lastNanWins = policy.nans == NanRule::Wins && gives(kNan, kNan, kNan, true);
  if (!policy.lastNanWins && !gives(kNan, kNan, kNan, false))
    return std::nullopt;
  return gives(kNan, 1, kNan, policy.nans == NanRule::Wins) ? std::optional(policy) : std::nullopt;
}

static bool isIndexOf(Value value, unsigned loop) {
  while (isa_and_present<arith::IndexCastOp, arith::IndexCastUIOp, arith::TruncIOp>(
             value.getDefiningOp()) &&
         (value.getType().isIndex() || value.getType().getIntOrFloatBitWidth() >= 32))
    value = value.getDefiningOp()->getOperand(0);
  auto index = value.getDefiningOp<linalg::IndexOp>();
  return index && index.getDim() == loop;
}

/// Whether operand `positions` of `op` counts along `loop`.
static bool isIota(linalg::LinalgOp op, OpOperand *positions, unsigned loop) {
  auto iota = positions->get().getDefiningOp<linalg::LinalgOp>();
  std::optional<unsigned> dim = op.getMatchingIndexingMap(positions).getResultPosition(
      getAffineDimExpr(loop, op.getContext()));
  return iota && dim && iota->getNumResults() == 1 &&
         op.getMatchingIndexingMap(positions).isProjectedPermutation(/*allowZeroInResults=*/true) &&
         iota.getIndexingMapsArray().back().isIdentity() &&
         isIndexOf(iota.getBlock()->getTerminator()->getOperand(0), *dim);
}

static std::optional<Scalars> findScalars(linalg::LinalgOp op, unsigned loop, unsigned valueInit) {
  Scalars scalars{op.getDpsInputOperand(0), nullptr, op.getDpsInitOperand(valueInit),
                  op.getDpsInitOperand(1 - valueInit)};
  if (op.getNumDpsInputs() == 2) {
    scalars.positions = op.getDpsInputOperand(1);
    if (isIota(op, scalars.values, loop))
      std::swap(scalars.values, scalars.positions);
    if (!isIota(op, scalars.positions, loop))
      return std::nullopt;
    scalars.position.push_back(op.getMatchingBlockArgument(scalars.positions));
  }
  for (Operation &step : op.getBlock()->without_terminator())
    if (step.getNumResults() == 1 && isIndexOf(step.getResult(0), loop))
      scalars.position.push_back(step.getResult(0));
  Type element = getElementTypeOrSelf(scalars.values->get());
  Type position = getElementTypeOrSelf(scalars.bestPosition->get());
  auto isWide = [](Type type, unsigned bits) {
    return type.isIndex() || (type.isSignlessIntOrFloat() && type.getIntOrFloatBitWidth() >= bits &&
                              type.getIntOrFloatBitWidth() <= 64);
  };
  if (element != getElementTypeOrSelf(scalars.bestValue->get()) || !isWide(element, 1) ||
      !position.isIntOrIndex() || !isWide(position, 32) ||
      !op.getMatchingIndexingMap(scalars.values).isPermutation() || !onlyCompares(op, scalars))
    return std::nullopt;
  return scalars;
}

/// Whether the reduction starts from a number and a position before or at the first, so that the
/// running position is never after the new one and the running value is NaN only from an element.
static bool startsPlainly(const Scalars &scalars) {
  auto fillOf = [](OpOperand *init) {
    auto fill = init->get().getDefiningOp<linalg::FillOp>();
    Attribute constant;
    if (fill)
      matchPattern(fill.value(), m_Constant(&constant));
    else if (SplatElementsAttr splat; matchPattern(init->get(), m_Constant(&splat)))
      constant = splat.getSplatValue<Attribute>();
    return constant;
  };
  Attribute value = fillOf(scalars.bestValue);
  auto position = dyn_cast_if_present<IntegerAttr>(fillOf(scalars.bestPosition));
  auto number = dyn_cast_if_present<FloatAttr>(value);
  return value && !(number && number.getValue().isNaN()) && position &&
         (position.getValue().isZero() ||
          (position.getValue().isNegative() && !scalars.hasUnsignedPositions));
}

std::optional<ArgReduction> matchArgReduction(linalg::LinalgOp op) {
  if (op->getNumResults() != 2 || op.getNumDpsInits() != 2 || op.getNumReductionLoops() != 1 ||
      op.getNumDpsInputs() < 1 || op.getNumDpsInputs() > 2)
    return std::nullopt;
  SmallVector<unsigned> loops;
  op.getReductionDims(loops);
  AffineMap rows = op.getMatchingIndexingMap(op.getDpsInitOperand(0));
  if (rows != op.getMatchingIndexingMap(op.getDpsInitOperand(1)) ||
      !rows.isProjectedPermutation(/*allowZeroInResults=*/true) ||
      rows.isFunctionOfDim(loops.front()) || getUnusedDimsBitVector(rows).count() != 1)
    return std::nullopt;
  for (unsigned valueResult : {0U, 1U}) {
    std::optional<Scalars> scalars = findScalars(op, loops.front(), valueResult);
    if (scalars && startsPlainly(*scalars))
      if (std::optional<Policy> policy = findPolicy(op, *scalars))
        return ArgReduction{*policy, static_cast<int>(loops.front()),
                            scalars->values->getOperandNumber(), valueResult};
  }
  return std::nullopt;
}

void ArgReduction::letRanksDivide(Rule &rule) const {
  // Every rank of a group ends with the results, which are not partial.
  Factor &factor = rule.factors[loop];
  factor.kind = Factor::Kind::Parallel;
  factor.contiguous = policy.nans == NanRule::Ends;
  Type element = rule.tensors[rule.operandCount + valueResult].type.getElementType();
  bool isNarrow = getElementBytes(element) <= 4 && ShapedType::isStatic(factor.size) &&
                  factor.size < std::numeric_limits<int32_t>::max();
  rule.summary = {loop, IntegerType::get(element.getContext(), isNarrow ? 32 : 64)};
}

} // namespace mlir::strew
