// Follows partial values through the scalar body of a linalg op.
//
// Say that two ranks hold the pieces 3 and 5 of the partial sum s = 8, and that both hold w = 1:
//
//   body       rank 0    rank 1    their sum
//   s * 0.5    1.5       2.5       4            The op passes the partial sum.
//   s + w      3 + 1     5 + -0    9            It does too, if w counts on one rank only.
//   s * w      3 * 1     5 * 1     8            It does only in exact arithmetic. With the pieces
//                                               3 and -5 and w = inf, the sum is NaN and not -inf.
//   exp(s)                                      It does not, so s is reduced first.
//
// An op passes a partial value safely if that changes the answer by no more than the rounding of a
// reordered sum, or if its `fastmath` flags allow the change.

#ifndef STREW_DIALECT_RULES_PARTIALFLOW_H
#define STREW_DIALECT_RULES_PARTIALFLOW_H

#include "dialect/Dialect.h"

#include "mlir/IR/Block.h"

#include <optional>

namespace mlir::strew {

/// A value that all ranks have, and that the body combines with a partial one.
struct WholeTerm {
  OpOperand *use;
  Combiner combiner;
  bool isSubtracted;
};

struct PartialFlow {
  /// The combiner of all yielded values.
  Combiner out = Combiner::Sum;
  /// These must count on one rank only.
  SmallVector<WholeTerm, 2> wholeTerms;
  bool isSafe = true;
};

/// Follows scalars that are partial with `in` through a body. Fails unless every op that they reach
/// commutes with the combiner in exact arithmetic, and every yielded value is partial.
std::optional<PartialFlow> tracePartials(Block &body, ArrayRef<Value> sources, Combiner in);

/// Whether the `fastmath` attribute of `op` lets it be distributed over the pieces of a sum.
bool allowsReassociation(Operation *op);

} // namespace mlir::strew

#endif // STREW_DIALECT_RULES_PARTIALFLOW_H
