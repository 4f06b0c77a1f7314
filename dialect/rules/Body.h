// What the scalar body of a linalg op lets partial values do.

#ifndef STREW_DIALECT_RULES_BODY_H
#define STREW_DIALECT_RULES_BODY_H

#include "dialect/Dialect.h"

#include "mlir/Dialect/Linalg/IR/LinalgInterfaces.h"
#include "llvm/ADT/SetVector.h"

#include <optional>

namespace mlir::strew {

/// Whether all elements are one float constant that is not NaN.
bool isFilledWithNumber(Value tensor);

/// The combiner with which the body folds terms into `init`, if that is all it does with it.
std::optional<Combiner> getAccumulation(linalg::LinalgOp op, OpOperand &init);

/// Whether the body runs exactly once for each element of `init`.
bool overwritesInit(linalg::LinalgOp op, OpOperand &init);

/// The scalar through which the body reads a tensor use: a block argument or a `tensor.extract`.
Value getScalarRead(linalg::LinalgOp op, OpOperand &use);

struct PartialFlow {
  /// The combiner of all yielded values.
  Combiner out = Combiner::Sum;
  /// The scalars that are partial, in order.
  llvm::SmallSetVector<Value, 8> values;
  /// Whole values that get combined with partial ones, and so must count on one rank only.
  SmallVector<std::pair<OpOperand *, Combiner>, 2> onceOnly;
};

/// Follows scalars that are partial with `in` through a body. Fails unless every op that they reach
/// commutes with the combiner and every yielded value is partial.
std::optional<PartialFlow> tracePartials(Block &body, ArrayRef<Value> sources, Combiner in);

} // namespace mlir::strew

#endif // STREW_DIALECT_RULES_BODY_H
