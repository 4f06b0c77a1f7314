// Checks indices that follow from the loops of a linalg op, once and before that op.
//
// In a convolution with loops i < n and k < 3, the input's index i + k is least at (0, 0) and
// greatest at (n - 1, 2). So it is enough to assert that these two are in range, unless n is 0.

#ifndef STREW_TRANSFORMS_NORMALIZE_LOOPINDICES_H
#define STREW_TRANSFORMS_NORMALIZE_LOOPINDICES_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <cstdint>

namespace mlir::strew {

/// For each index of an operand that is not simply a loop.
void assertMapsInRange(linalg::LinalgOp op);

/// For an index in a linalg body that is a sum of loops and of values from outside, and for the
/// counter of an `scf.for`. Tells if it is one of those.
bool assertEndsInRange(tensor::ExtractOp op, int64_t dim, StringRef message);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_NORMALIZE_LOOPINDICES_H
