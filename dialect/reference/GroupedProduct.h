#ifndef STREW_DIALECT_REFERENCE_GROUPEDPRODUCT_H
#define STREW_DIALECT_REFERENCE_GROUPEDPRODUCT_H

#include "dialect/IndexedOps.h"

#include "mlir/IR/Builders.h"

namespace mlir::strew {

// `op` is a `strew.grouped_matmul` or its gradient.

/// Builds the `starts` of an op that has none, which fails the call unless its ends are in order.
Value createRunStarts(OpBuilder &builder, Operation *op);

/// Builds the result of an op that has `starts`, as a loop with one product for each group.
Value writeOutGroupedProduct(OpBuilder &builder, Operation *op);

} // namespace mlir::strew

#endif // STREW_DIALECT_REFERENCE_GROUPEDPRODUCT_H
