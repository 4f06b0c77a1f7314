#include "conversion/routines/MaskForm.h"

#include "dialect/Dialect.h"
#include "dialect/attention/Scores.h"
#include "dialect/rules/KnownFloats.h"
#include "support/Polynomial.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/Matchers.h"

#include <utility>

namespace mlir::strew {

namespace {

class MaskReader {
public:
  explicit MaskReader(AnyAttentionOp op)
      : op(op), score(op.getBody()->getArgument(0)), ofScore(findDependents(score)) {}

  std::optional<MaskForm> run() {
    if (hasFactor(*op.getBody()) || !readScore(op.getBody()->back().getOperand(0)))
      return std::nullopt;
    const Polynomial distance = Polynomial::unknown(kQuery) - Polynomial::unknown(kKey);
    if (upper)
      form.diagonal = getConstant(*upper - distance);
    if (upper && lower)
      form.window = getConstant(*upper + *lower + Polynomial::constant(1));
    if (form.window <= 0)
      form.window.reset();
    form.isExact &= upper.has_value() == form.diagonal.has_value() &&
                    lower.has_value() == form.window.has_value();
    return form;
  }

private:
  static constexpr int kQuery = 0, kKey = 1;

  static std::optional<int64_t> getConstant(const Polynomial &value) {
    if (value.terms.empty())
      return 0;
    if (value.terms.size() > 1 || !value.terms.begin()->first.empty())
      return std::nullopt;
    return static_cast<int64_t>(value.terms.begin()->second);
  }

  bool hides(Value value) {
    std::optional<APFloat> number = getUniformFloat(value);
    if (!number || !(FloatAttr::getValueAsDouble(*number) <= kHidingScore))
      return false;
    form.hidesOnlyByInfinity &= number->isInfinity();
    return true;
  }

  /// The other choice of a select that hides, or null.
  Value readSelect(Value value) {
    auto select = value.getDefiningOp<arith::SelectOp>();
    if (!select || ofScore.contains(select.getCondition()))
      return nullptr;
    for (bool ifTrue : {true, false})
      if (hides(select->getOperand(ifTrue ? 2 : 1)))
        return readCondition(select.getCondition(), ifTrue), select->getOperand(ifTrue ? 1 : 2);
    return nullptr;
  }

  bool readScore(Value value) {
    if (Value kept = readSelect(value))
      return readScore(kept);
    auto sum = value.getDefiningOp<arith::AddFOp>();
    if (!sum || ofScore.contains(sum.getLhs()) == ofScore.contains(sum.getRhs()))
      return value == score;
    const bool isFirst = ofScore.contains(sum.getLhs());
    readTerm(sum->getOperand(isFirst ? 1 : 0));
    return readScore(sum->getOperand(isFirst ? 0 : 1));
  }

  void readTerm(Value term) {
    if (auto wider = term.getDefiningOp<arith::ExtFOp>())
      return readTerm(wider.getIn());
    if (Value kept = readSelect(term))
      return readTerm(kept);
    if (isZero(term))
      return;
    form.isExact = false;
    auto input = dyn_cast<BlockArgument>(term);
    form.isPure &= input && input.getOwner() == op.getBody() &&
                   holdsOnlyZeroOrHiding(op.getInputs()[input.getArgNumber() - 1]);
  }

  static bool isZero(Value value) {
    std::optional<APFloat> number = getUniformFloat(value);
    return number && number->isZero();
  }

  /// As a mask does that was stored, since it has a single query.
  bool holdsOnlyZeroOrHiding(Value tensor) {
    while (auto view = tensor.getDefiningOp<ViewOp>())
      tensor = view.getInput();
    auto maker = tensor.getDefiningOp<linalg::GenericOp>();
    auto select = maker && maker->getNumResults() == 1
                      ? maker.getBody()->back().getOperand(0).getDefiningOp<arith::SelectOp>()
                      : nullptr;
    return select && llvm::all_of(select->getOperands().drop_front(), [&](Value choice) {
             if (auto element = dyn_cast<BlockArgument>(choice);
                 element && element.getOwner() == maker.getBody())
               choice = maker->getOperand(element.getArgNumber());
             return isZero(choice) || hides(choice);
           });
  }

  /// A key is seen only where `condition` is `wanted`.
  void readCondition(Value condition, bool wanted) {
    Operation *step = condition.getDefiningOp();
    if (wanted ? matchPattern(condition, m_One()) : matchPattern(condition, m_Zero()))
      return;
    if (wanted ? isa_and_present<arith::AndIOp>(step) : isa_and_present<arith::OrIOp>(step)) {
      for (Value part : step->getOperands())
        readCondition(part, wanted);
      return;
    }
    if (isa_and_present<arith::XOrIOp>(step) && matchPattern(step->getOperand(1), m_One()))
      return readCondition(step->getOperand(0), !wanted);
    auto comparison = dyn_cast_if_present<arith::CmpIOp>(step);
    form.isExact &= comparison && readComparison(comparison, wanted);
  }

  bool readComparison(arith::CmpIOp comparison, bool wanted) {
    using enum arith::CmpIPredicate;
    auto predicate =
        wanted ? comparison.getPredicate() : invertPredicate(comparison.getPredicate());
    if (predicate == eq || predicate == ne)
      return false;
    Polynomial less = readInteger(comparison.getLhs()), more = readInteger(comparison.getRhs());
    const bool isUnsigned = llvm::is_contained({ult, ule, ugt, uge}, predicate);
    for (const Polynomial &side : {less, more})
      if (isUnsigned && llvm::any_of(side.terms, [](const auto &x) { return x.second < 0; }))
        return false;
    if (llvm::is_contained({sgt, sge, ugt, uge}, predicate))
      std::swap(less, more);
    const bool isStrict = llvm::is_contained({slt, ult, sgt, ugt}, predicate);
    const Polynomial slack = more - less - Polynomial::constant(isStrict ? 1 : 0);
    const std::optional<int64_t> slope = getConstant(slack.derivative(kKey));
    form.isCausal |= slope == -1 && llvm::any_of(ofQueries, [&](int unknown) {
                       return !slack.derivative(unknown).terms.empty();
                     });
    return (slope == 1 || slope == -1) && !std::exchange(slope == 1 ? lower : upper, slack);
  }

  /// `loop` is that of the attention, if `value` is in the body of an input that counts along it.
  Polynomial readInteger(Value value, std::optional<unsigned> loop = {}) {
    constexpr unsigned kBitsOfPositions = 32;
    if (APInt number; matchPattern(value, m_ConstantInt(&number)) && number.isSignedIntN(48))
      return Polynomial::constant(static_cast<double>(number.getSExtValue()));
    Operation *step = value.getDefiningOp();
    const bool isWide =
        value.getType().isIndex() || value.getType().getIntOrFloatBitWidth() >= kBitsOfPositions;
    auto operand = [&](unsigned number) { return readInteger(step->getOperand(number), loop); };
    if (isWide && isa_and_present<arith::IndexCastOp, arith::ExtSIOp, arith::TruncIOp>(step))
      return operand(0);
    if (isWide && isa_and_present<arith::AddIOp, arith::SubIOp>(step))
      return isa<arith::AddIOp>(step) ? operand(0) + operand(1) : operand(0) - operand(1);
    if (loop && isa_and_present<linalg::IndexOp>(step))
      return Polynomial::unknown(loop == op.getKeyLoop() ? kKey : kQuery);
    auto element = dyn_cast<BlockArgument>(value);
    const bool isInput = element && element.getOwner() == op.getBody();
    AffineMap map = isInput ? op.getInputMaps()[element.getArgNumber() - 1] : AffineMap();
    if (map && map.getNumResults() == 1) {
      auto positions =
          op.getInputs()[element.getArgNumber() - 1].getDefiningOp<linalg::GenericOp>();
      for (unsigned own : {op.getQueryLoop(), op.getKeyLoop()})
        if (positions && positions->getNumOperands() == 1 && map.isFunctionOfDim(own) &&
            positions.getNumLoops() == 1 && positions.getIndexingMapsArray().front().isIdentity())
          return readInteger(positions.getBody()->back().getOperand(0), own);
    }
    const int unknown = unknowns.try_emplace(value, 2 + unknowns.size()).first->second;
    if (map && map.isFunctionOfDim(op.getQueryLoop()))
      ofQueries.push_back(unknown);
    return Polynomial::unknown(unknown);
  }

  AnyAttentionOp op;
  Value score;
  DenseSet<Value> ofScore;
  MaskForm form;
  /// What must not be negative for a key to be seen: one falls with its position, and one rises.
  std::optional<Polynomial> upper, lower;
  DenseMap<Value, int> unknowns;
  SmallVector<int> ofQueries{kQuery};
};

} // namespace

std::optional<MaskForm> MaskForm::of(AnyAttentionOp op) { return MaskReader(op).run(); }

} // namespace mlir::strew
