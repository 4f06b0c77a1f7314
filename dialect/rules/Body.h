// How the scalar body of a linalg op reads its operands, and folds terms into its results.

#ifndef STREW_DIALECT_RULES_BODY_H
#define STREW_DIALECT_RULES_BODY_H

#include "dialect/Dialect.h"

#include "mlir/Dialect/Linalg/IR/LinalgInterfaces.h"

#include <optional>

namespace mlir::strew {

bool isSubtraction(Operation *op);

/// The combiner that the scalar `op` applies to its two operands, if it is one.
std::optional<Combiner> getCombiner(Operation *op);

/// Whether all elements are one float constant that is not NaN.
bool isFilledWithNumber(Value tensor);

/// The combiner with which the body folds terms into `init`, if that is all it does with it.
std::optional<Combiner> getAccumulation(linalg::LinalgOp op, OpOperand &init);

/// Whether the body runs exactly once for each element of `init`.
bool overwritesInit(linalg::LinalgOp op, OpOperand &init);

/// The scalar through which the body reads a tensor use: a block argument or a `tensor.extract`.
Value getScalarRead(linalg::LinalgOp op, OpOperand &use);

} // namespace mlir::strew

#endif // STREW_DIALECT_RULES_BODY_H
