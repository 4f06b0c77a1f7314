#ifndef STREW_DIALECT_REFERENCE_RANDOM_H
#define STREW_DIALECT_REFERENCE_RANDOM_H

#include "dialect/IndexedOps.h"

#include "mlir/IR/Builders.h"

namespace mlir::strew {

/// Builds the result of `op` as a `linalg.generic` that reads no tensor, so each of its users can
/// make the piece that it needs.
Value writeOutRandom(OpBuilder &builder, RandomOp op);

} // namespace mlir::strew

#endif // STREW_DIALECT_REFERENCE_RANDOM_H
