// Argmax and argmin, however a front end spells them, as plain reductions.
//
// The body of such a reduction sees its values only through comparisons, so running it on one
// example of each way in which a new element can compare with the running one tells all that it
// does.

#include "transforms/normalize/Rewrites.h"

#include "dialect/Elements.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"

#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>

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
};

/// What a NaN element does.
enum class NanRule : uint8_t {
  Skipped,
  /// It beats every number.
  Wins,
  /// The value becomes NaN and the position stays that of the best element before it.
  Ends,
};

struct Policy {
  Combiner direction = Combiner::Max;
  bool lastWinsTies = false;
  NanRule nans = NanRule::Skipped;
  bool lastNanWins = false;
};

struct Step {
  double value;
  bool takesPosition;
};

} // namespace

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

static bool isSame(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

/// Whether the body uses values and positions only to compare them with their like and to pick one.
static bool onlyCompares(linalg::LinalgOp op, const Scalars &scalars) {
  enum class Sort : uint8_t { Value, Position, Truth };
  DenseMap<Value, Sort> sorts{{op.getMatchingBlockArgument(scalars.values), Sort::Value},
                              {op.getMatchingBlockArgument(scalars.bestValue), Sort::Value},
                              {op.getMatchingBlockArgument(scalars.bestPosition), Sort::Position}};
  for (Value position : scalars.position)
    sorts[position] = Sort::Position;
  for (Operation &step : op.getBlock()->without_terminator()) {
    if (step.getNumResults() != 1)
      return false;
    if (sorts.contains(step.getResult(0)))
      continue;
    auto compare = dyn_cast<arith::CmpIOp>(step);
    bool isUnsigned = compare && compare.getPredicate() >= arith::CmpIPredicate::ult;
    bool compares = isa<arith::CmpFOp, arith::CmpIOp>(step);
    bool picks = isa<arith::SelectOp, arith::MaximumFOp, arith::MinimumFOp, arith::MaxNumFOp,
                     arith::MinNumFOp, arith::MaxSIOp, arith::MinSIOp>(step);
    if (isUnsigned || !(compares || picks || isa<arith::AndIOp, arith::OrIOp>(step)) ||
        !llvm::all_of(step.getOperands(), [&](Value operand) { return sorts.contains(operand); }))
      return false;
    Sort sort = sorts[step.getOperands().back()];
    if (sorts[step.getOperands().take_back(2).front()] != sort ||
        (!compares && !picks && sort != Sort::Truth))
      return false;
    sorts[step.getResult(0)] = compares ? Sort::Truth : sort;
  }
  return true;
}

/// Runs the body on an element at a position after the running one's.
static std::optional<Step> probe(linalg::LinalgOp op, const Scalars &scalars, double value,
                                 double best) {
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
    bind(position, 3);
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
    std::optional<Step> step = probe(op, scalars, value, best);
    return step && isSame(step->value, result) && step->takesPosition == takes;
  };
  Policy policy;
  if (gives(1, 2, 1, true) && gives(2, 1, 1, false))
    policy.direction = Combiner::Min;
  else if (!gives(2, 1, 2, true) || !gives(1, 2, 2, false))
    return std::nullopt;
  policy.lastWinsTies = gives(1, 1, 1, true);
  if (!policy.lastWinsTies && !gives(1, 1, 1, false))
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
  while (isa_and_present<arith::IndexCastOp, arith::IndexCastUIOp>(value.getDefiningOp()))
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
    return type.isIndex() || (type.isIntOrFloat() && type.getIntOrFloatBitWidth() >= bits);
  };
  if (element != getElementTypeOrSelf(scalars.bestValue->get()) || !isWide(element, 8) ||
      !position.isIntOrIndex() || !isWide(position, 32) ||
      !op.getMatchingIndexingMap(scalars.values).isPermutation() || !onlyCompares(op, scalars))
    return std::nullopt;
  return scalars;
}

namespace {

class Decomposition {
public:
  Decomposition(RewriterBase &rewriter, linalg::LinalgOp op, unsigned loop, const Scalars &scalars)
      : b(rewriter), loc(op.getLoc()), op(op), loop(loop), scalars(scalars),
        index(rewriter.getI64Type()) {}

  /// The best value and its position.
  std::array<Value, 2> build(const Policy &policy) {
    Value initValue = scalars.bestValue->get();
    // Where the NaN that decides the result lies, if there is one.
    Combiner nanTie = policy.lastNanWins ? Combiner::Max : Combiner::Min;
    Value none = createIdentity(b, loc, index, nanTie);
    Value end = fill(none);
    if (policy.nans != NanRule::Skipped)
      end = reduce(nanTie, end, {}, [&](Value element, Value position, ValueRange) {
        return select(isNan(element), position, none);
      });
    Value worst = createIdentity(b, loc, getElementTypeOrSelf(initValue), policy.direction);
    auto isBefore = [&](Value position, Value limit) -> Value {
      // As unsigned numbers, both stand-ins for no NaN lie beyond every position.
      return arith::CmpIOp::create(b, loc, arith::CmpIPredicate::ult, position, limit);
    };
    Value best = reduce(
        policy.direction, initValue, end, [&](Value element, Value position, ValueRange rows) {
          Value counted = select(isBefore(position, rows[0]), element, worst);
          return isa<FloatType>(element.getType()) ? select(isNan(element), worst, counted)
                                                   : counted;
        });
    Combiner tie = policy.lastWinsTies ? Combiner::Max : Combiner::Min;
    Value absent = createIdentity(b, loc, index, tie);
    Value found =
        reduce(tie, fill(absent), {end, best}, [&](Value element, Value position, ValueRange rows) {
          return select(
              arith::AndIOp::create(b, loc, isBefore(position, rows[0]), isEqual(element, rows[1])),
              position, absent);
        });

    Value initPosition = scalars.bestPosition->get();
    Type positionType = getElementTypeOrSelf(initPosition);
    auto narrow = [&](Value position) {
      return convertScalarToDtype(b, loc, position, positionType, /*isUnsignedCast=*/false);
    };
    Value position =
        generate(b, loc, rowSizes(), positionType, {found, end, best, initValue, initPosition},
                 [&](ValueRange row, ValueRange) {
                   Value keepsInit = policy.lastWinsTies
                                         ? isEqual(row[0], absent)
                                         : arith::OrIOp::create(b, loc, isEqual(row[0], absent),
                                                                isEqual(row[2], row[3]));
                   Value chosen = select(keepsInit, row[4], narrow(row[0]));
                   if (policy.nans != NanRule::Wins)
                     return chosen;
                   return select(isEqual(row[1], none), chosen, narrow(row[1]));
                 });
    if (policy.nans == NanRule::Skipped)
      return {best, position};
    auto type = cast<FloatType>(getElementTypeOrSelf(best));
    Value nan = arith::ConstantOp::create(b, loc, b.getFloatAttr(type, kNan));
    return {generate(b, loc, rowSizes(), type, {best, end},
                     [&](ValueRange row, ValueRange) {
                       return select(isEqual(row[1], none), row[0], nan);
                     }),
            position};
  }

private:
  Value select(Value condition, Value yes, Value no) {
    return arith::SelectOp::create(b, loc, condition, yes, no);
  }
  Value isNan(Value x) { return arith::CmpFOp::create(b, loc, arith::CmpFPredicate::UNO, x, x); }
  Value isEqual(Value x, Value y) {
    if (isa<FloatType>(x.getType()))
      return arith::CmpFOp::create(b, loc, arith::CmpFPredicate::OEQ, x, y);
    return arith::CmpIOp::create(b, loc, arith::CmpIPredicate::eq, x, y);
  }
  SmallVector<OpFoldResult> rowSizes() {
    return tensor::getMixedSizes(b, loc, scalars.bestValue->get());
  }
  Value fill(Value scalar) {
    Value empty = tensor::EmptyOp::create(b, loc, rowSizes(), scalar.getType());
    return linalg::FillOp::create(b, loc, scalar, empty).getResult(0);
  }

  /// Folds `term(element, position, the elements of rows)` into `init`.
  Value reduce(Combiner combiner, Value init, ValueRange rows,
               function_ref<Value(Value, Value, ValueRange)> term) {
    SmallVector<Value> inputs{scalars.values->get()};
    llvm::append_range(inputs, rows);
    SmallVector<AffineMap> maps{op.getMatchingIndexingMap(scalars.values)};
    maps.resize(inputs.size() + 1, op.getMatchingIndexingMap(scalars.bestValue));
    return linalg::GenericOp::create(
               b, loc, init.getType(), inputs, init, maps, op.getIteratorTypesArray(),
               [&](OpBuilder &, Location, ValueRange arguments) {
                 Value position = arith::IndexCastOp::create(b, loc, index,
                                                             linalg::IndexOp::create(b, loc, loop));
                 Value next = term(arguments.front(), position, arguments.drop_front().drop_back());
                 linalg::YieldOp::create(b, loc, combine(b, loc, combiner, arguments.back(), next));
               })
        .getResult(0);
  }

  RewriterBase &b;
  Location loc;
  linalg::LinalgOp op;
  unsigned loop;
  const Scalars &scalars;
  Type index;
};

} // namespace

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
         !position.getValue().isStrictlyPositive();
}

LogicalResult decomposeArgReduction(RewriterBase &rewriter, linalg::LinalgOp op) {
  SmallVector<unsigned> loops;
  op.getReductionDims(loops);
  if (op.getNumDpsInits() != 2 || loops.size() != 1 || op.getNumDpsInputs() < 1 ||
      op.getNumDpsInputs() > 2)
    return failure();
  AffineMap rows = op.getMatchingIndexingMap(op.getDpsInitOperand(0));
  if (rows != op.getMatchingIndexingMap(op.getDpsInitOperand(1)) ||
      !rows.isProjectedPermutation(/*allowZeroInResults=*/true))
    return failure();
  for (unsigned valueInit : {0U, 1U}) {
    std::optional<Scalars> scalars = findScalars(op, loops.front(), valueInit);
    std::optional<Policy> policy =
        scalars && startsPlainly(*scalars) ? findPolicy(op, *scalars) : std::nullopt;
    if (!scalars || !policy)
      continue;
    rewriter.setInsertionPoint(op);
    std::array<Value, 2> results =
        Decomposition(rewriter, op, loops.front(), *scalars).build(*policy);
    rewriter.replaceOp(op, ValueRange{results[valueInit], results[1 - valueInit]});
    return success();
  }
  return failure();
}

} // namespace mlir::strew
