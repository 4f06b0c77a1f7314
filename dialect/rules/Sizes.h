// Proves dynamic sizes equal by following them back to where they enter the program.

#ifndef STREW_DIALECT_RULES_SIZES_H
#define STREW_DIALECT_RULES_SIZES_H

#include "mlir/IR/OpDefinition.h"

#include <cstdint>

namespace mlir::strew {

/// Whether `size` is known to be the size of dimension `dim` of `tensor`.
bool isSizeOf(OpFoldResult size, Value tensor, int64_t dim);

/// Whether the two dimensions are known to have one size.
bool haveSameSize(Value a, int64_t aDim, Value b, int64_t bDim);

} // namespace mlir::strew

#endif // STREW_DIALECT_RULES_SIZES_H
