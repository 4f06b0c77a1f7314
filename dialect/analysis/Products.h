#ifndef STREW_DIALECT_ANALYSIS_PRODUCTS_H
#define STREW_DIALECT_ANALYSIS_PRODUCTS_H

#include "mlir/IR/Operation.h"

namespace mlir::strew {

/// Whether `op` is a contraction or a convolution, and so counts in `matmul_flops` at twice the
/// product of its loops' sizes: an einsum of two operands that sums over a letter, or a linalg op
/// with a reduction loop that adds the product of its two inputs, perhaps converted, to its output.
bool isProduct(Operation *op);

} // namespace mlir::strew

#endif // STREW_DIALECT_ANALYSIS_PRODUCTS_H
