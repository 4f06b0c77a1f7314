// Recognises argmax and argmin, however a front end spells them.

#ifndef STREW_DIALECT_RULES_ARGREDUCTION_H
#define STREW_DIALECT_RULES_ARGREDUCTION_H

#include "dialect/rules/Rule.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

#include <cstdint>
#include <optional>

namespace mlir::strew {

/// What a NaN element does.
enum class NanRule : uint8_t {
  Skipped,
  /// It beats every number.
  Wins,
  /// The value becomes NaN and the position stays that of the best element before it.
  Ends,
};

/// A linalg op that picks an element along one loop, and its position.
struct ArgReduction {
  struct Policy {
    Combiner direction = Combiner::Max;
    bool isUnsigned = false;
    bool lastWinsTies = false;
    NanRule nans = NanRule::Skipped;
    bool lastNanWins = false;
  };

  Policy policy;
  int loop = 0;
  /// The number of the operand that it searches.
  unsigned input = 0;
  /// The number of the result that is the element. The other is the position.
  unsigned valueResult = 0;

  /// Turns the rule of a reduction that cannot be divided into this op's.
  void letRanksDivide(Rule &rule) const;
};

std::optional<ArgReduction> matchArgReduction(linalg::LinalgOp op);

} // namespace mlir::strew

#endif // STREW_DIALECT_RULES_ARGREDUCTION_H
