// What the region of an attention says about one score. Take a causal mask on a soft cap:
//
//   ^bb0(%score, %i, %j):  strew.score (j <= i ? 30 * tanh(score / 30) : -infinity)
//
//   ScoreCode::score      that expression, of the scaled dot product
//   ScoreCode::gradient   has the slope  j <= i ? 1 - tanh(score / 30)^2 : 0
//   computeIsHidden       !(j <= i), which needs no dot product
//   addsBias              false
//
// The region is any block with those arguments, whose terminator has the operands of `strew.score`.

#ifndef STREW_DIALECT_ATTENTION_SCORES_H
#define STREW_DIALECT_ATTENTION_SCORES_H

#include "mlir/IR/Builders.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::strew {

/// A region hides a key by selecting or adding this, or less.
inline constexpr double kHidingScore = -1e9;

/// A copy of the region at the builder's place. What goes unused is left dead.
class ScoreCode {
public:
  /// `product` is the dot product, and `elements` starts with those of the inputs.
  ScoreCode(OpBuilder &builder, Block &region, double scale, Value product, ValueRange elements);

  Value score() const { return mapping.lookupOrDefault(region.back().getOperand(0)); }
  /// Null if there is none.
  Value factor() const;
  /// The score's share of its row, before the factor.
  Value weight(Value logSumExp) const;

  /// The gradient of the dot product for `argument` 0, and otherwise of an input's element.
  /// `weightGrad` is that of the weight times its factor, and `mean` is the dot product of the
  /// row's result and its gradient.
  Value gradient(unsigned argument, Value weight, Value weightGrad, Value mean) const;

private:
  Value constant(double number) const;
  /// The change of what `step` gives, from those of its operands. Null stands for 0.
  Value changeOf(Operation &step, ArrayRef<Value> changes) const;

  OpBuilder &b;
  Block &region;
  Location loc;
  Type type;
  double scale;
  IRMapping mapping;
};

inline bool hasFactor(Block &region) { return region.back().getNumOperands() > 1; }

/// Whether the region does more than scale or cap the score, or make it -infinity. A bias such as
/// -1e9 may leave a row's scores all alike, and so large that their log-sum-exp no longer tells how
/// many there are.
bool addsBias(Block &region);

/// Whether the region selects or adds `ceiling` or less, from the inputs' elements alone. Null if
/// it never does.
Value computeIsHidden(OpBuilder &builder, Block &region, ValueRange elements,
                      double ceiling = kHidingScore);

} // namespace mlir::strew

#endif // STREW_DIALECT_ATTENTION_SCORES_H
