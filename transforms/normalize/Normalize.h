// Brings programs into the few forms that rules and partitioning know.

#ifndef STREW_TRANSFORMS_NORMALIZE_NORMALIZE_H
#define STREW_TRANSFORMS_NORMALIZE_NORMALIZE_H

#include "dialect/Dialect.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/PatternMatch.h"

namespace mlir::strew {

/// Inlines every call to a function with a body, and erases private callees.
LogicalResult inlineCalls(ModuleOp module);

/// Inlines calls, and then rewrites the ops of each function that is still to be partitioned.
LogicalResult normalize(ModuleOp module);

/// A rewrite pattern.
LogicalResult decomposeMatmul(MatmulOp op, PatternRewriter &rewriter);

/// Undoes the flattening and copying that front ends put around matrix products.
void foldViewMatmul(func::FuncOp function);

/// Adds the checks that make an index, a slice or a size that is out of range an error of the call.
void checkBounds(func::FuncOp function);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_NORMALIZE_NORMALIZE_H
