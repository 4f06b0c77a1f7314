#ifndef STREW_CONVERSION_FUSE_JOINBYLOOKUP_H
#define STREW_CONVERSION_FUSE_JOINBYLOOKUP_H

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/PatternMatch.h"

namespace mlir::strew {

/// Makes a pointwise op of a concatenation of two equal slices of one tensor.
LogicalResult joinByLookup(tensor::ConcatOp op, PatternRewriter &rewriter);

} // namespace mlir::strew

#endif // STREW_CONVERSION_FUSE_JOINBYLOOKUP_H
