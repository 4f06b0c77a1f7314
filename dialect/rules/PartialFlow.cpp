#include "dialect/rules/PartialFlow.h"

#include "dialect/Elements.h"
#include "dialect/rules/Body.h"
#include "dialect/rules/KnownFloats.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "llvm/ADT/STLExtras.h"

#include <cmath>
#include <optional>

namespace mlir::strew {

static bool hasFlag(Operation *op, arith::FastMathFlags flag) {
  auto flags = op->getAttrOfType<arith::FastMathFlagsAttr>("fastmath");
  return flags && arith::bitEnumContainsAll(flags.getValue(), flag);
}

bool allowsReassociation(Operation *op) { return hasFlag(op, arith::FastMathFlags::reassoc); }

/// Pieces that cancel add up to +0 whatever their signs, so negating them cannot give -0.
static bool mayLoseNegativeZero(Operation *op) { return hasFlag(op, arith::FastMathFlags::nsz); }

static std::optional<double> getConstant(Value value) {
  std::optional<APFloat> number = getUniformFloat(value);
  return number && APFloat::isRepresentableBy(number->getSemantics(), APFloat::IEEEdouble())
             ? std::optional(number->convertToDouble())
             : std::nullopt;
}

/// A factor above 1 lets pieces overflow, or grow until they swallow what is added to them later,
/// although their sum is small. A tiny one lets them underflow. Between those lies that of a mean.
static bool isSafeScale(Operation *op, Value scale) {
  constexpr double kLeastFactor = 0x1p-40;
  std::optional<double> constant = getConstant(scale);
  if (!constant)
    return false;
  double factor = isa<arith::DivFOp>(op) ? 1 / *constant : *constant;
  if (mayLoseNegativeZero(op))
    factor = std::abs(factor);
  return factor >= kLeastFactor && factor <= 1;
}

/// A large constant is there to swallow the value, as in a mask or in (x + 2^23) - 2^23. It would
/// swallow only the piece of the rank that counts it.
static bool isSafeTerm(Value term) {
  std::optional<APFloat> largest = getLargestMagnitude(term);
  if (!largest)
    return true;
  // 1,024 in f32, and 4 in bf16.
  const auto digits = static_cast<int>(APFloat::semanticsPrecision(largest->getSemantics()));
  return *largest <= scalbn(APFloat::getOne(largest->getSemantics()), digits / 2 - 2,
                            APFloat::rmNearestTiesToEven);
}

/// Anything but a constant or another sum may be there to cancel the value, as an offset does. Two
/// ranks would then hold large pieces, which swallow what is added next.
static bool isSafeSubtrahend(Value term) {
  return getLargestMagnitude(term) || isNeverNegativeZero(term);
}

namespace {

class Tracer {
public:
  std::optional<PartialFlow> run(Block &body, ArrayRef<Value> sources, Combiner in) {
    for (Value source : sources)
      combiners[source] = in;
    for (Operation &op : body) {
      std::optional<Combiner> met;
      for (Value operand : op.getOperands()) {
        auto known = combiners.find(operand);
        if (known == combiners.end() ? &op == &body.back() : met && met != known->second)
          return std::nullopt;
        if (known != combiners.end())
          met = known->second;
      }
      if (!met)
        continue;
      if (&op == &body.back()) {
        flow.out = *met;
        break;
      }
      std::optional<Combiner> out = pass(&op, *met);
      if (!out)
        return std::nullopt;
      combiners[op.getResult(0)] = *out;
    }
    for (Value value : llvm::make_first_range(combiners))
      for (Operation *user : value.getUsers())
        if (user->getBlock() != &body)
          return std::nullopt;
    return flow;
  }

private:
  bool isPartial(Operation *op, unsigned operand) const {
    return combiners.contains(op->getOperand(operand));
  }

  /// Integers wrap, so for them all that holds in exact arithmetic is safe.
  void requireOfFloats(Operation *op, bool isSafe) {
    flow.isSafe &= isSafe || op->getResult(0).getType().isIntOrIndex() || allowsReassociation(op);
  }

  void noteWholeTerms(Operation *op, unsigned first, Combiner in) {
    for (OpOperand &use : op->getOpOperands().drop_front(first))
      if (!combiners.contains(use.get()) && (in == Combiner::Sum || in == Combiner::Prod))
        flow.wholeTerms.push_back({&use, in, isSubtraction(op) && use.getOperandNumber() == 1});
  }

  /// The combiner of the result of `op`, some of whose operands are partial with `in`.
  std::optional<Combiner> pass(Operation *op, Combiner in) {
    if (isa<arith::SelectOp>(op) && !isPartial(op, 0)) {
      noteWholeTerms(op, 1, in);
      return in;
    }
    if (in == Combiner::Sum)
      return passesSum(op) ? std::optional(in) : std::nullopt;
    if (getCombiner(op) == in || isa<arith::ExtFOp>(op)) {
      // The pieces of a product can overflow where the product does not.
      requireOfFloats(op, in != Combiner::Prod);
      noteWholeTerms(op, 0, in);
      return in;
    }
    if (isa<arith::NegFOp>(op) && in != Combiner::Prod)
      return in == Combiner::Max ? Combiner::Min : Combiner::Max;
    return std::nullopt;
  }

  bool passesSum(Operation *op) {
    // Pieces would skip the rounding to 8 bits, which is far coarser than a sum's own.
    if (llvm::any_of(op->getOperandTypes(), isFloat8))
      return false;
    if (getCombiner(op) == Combiner::Sum || isSubtraction(op)) {
      requireOfFloats(op, llvm::all_of(op->getOperands(), isSafeTerm));
      if (isSubtraction(op))
        requireOfFloats(op, isSafeSubtrahend(op->getOperand(1)));
      // Of all differences, only -0 - +0 is -0.
      if (isSubtraction(op) && isPartial(op, 1))
        requireOfFloats(op, mayLoseNegativeZero(op) || isNeverNegativeZero(op->getOperand(0)));
      noteWholeTerms(op, 0, Combiner::Sum);
      return true;
    }
    if (isa<arith::NegFOp, complex::NegOp, complex::ConjOp>(op)) {
      requireOfFloats(op, mayLoseNegativeZero(op));
      return true;
    }
    // Partial sums of 16-bit floats may be kept wide, which complex numbers of them are not.
    if (isa<complex::CreateOp>(op) && !op->getOperand(0).getType().isFloat(16)) {
      noteWholeTerms(op, 0, Combiner::Sum);
      return true;
    }
    if ((getCombiner(op) == Combiner::Prod && isPartial(op, 0) != isPartial(op, 1)) ||
        (isa<arith::DivFOp, complex::DivOp>(op) && !isPartial(op, 1))) {
      requireOfFloats(op, isSafeScale(op, op->getOperand(isPartial(op, 0) ? 1 : 0)));
      return true;
    }
    return isa<arith::ExtFOp, complex::ReOp, complex::ImOp>(op);
  }

  /// Of the scalars that are partial.
  llvm::SmallDenseMap<Value, Combiner, 8> combiners;
  PartialFlow flow;
};

} // namespace

std::optional<PartialFlow> tracePartials(Block &body, ArrayRef<Value> sources, Combiner in) {
  return Tracer().run(body, sources, in);
}

} // namespace mlir::strew
