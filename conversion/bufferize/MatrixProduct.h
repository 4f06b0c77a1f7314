#ifndef STREW_CONVERSION_BUFFERIZE_MATRIXPRODUCT_H
#define STREW_CONVERSION_BUFFERIZE_MATRIXPRODUCT_H

#include "conversion/bufferize/Memory.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::strew {

/// Emits a `strew_host.product` for an op that `isBlasProduct`, with the fewest bytes copied, and
/// returns where the result is. That is `target` unless BLAS cannot write there. With
/// `accumulates`, the init's elements are put there first, unless they are there already.
host::View emitProduct(Memory &memory, linalg::GenericOp op, const host::View &target,
                       bool accumulates);

} // namespace mlir::strew

#endif // STREW_CONVERSION_BUFFERIZE_MATRIXPRODUCT_H
