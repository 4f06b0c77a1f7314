#ifndef STREW_DIALECT_REFERENCE_SCATTER_H
#define STREW_DIALECT_REFERENCE_SCATTER_H

#include "dialect/IndexedOps.h"

namespace mlir::strew {

/// Builds the results of `op` as a `linalg.generic` that offers every update to every element of
/// the tables, which is the form that dialect/analysis/Scatters.h describes.
SmallVector<Value> writeOutScatter(OpBuilder &builder, ScatterOp op);

} // namespace mlir::strew

#endif // STREW_DIALECT_REFERENCE_SCATTER_H
