// StableHLO computes on tensors of rank 0 and on unsigned integers, and linalg's bodies on neither.

#ifndef STREW_TRANSFORMS_IMPORT_SCALARS_H
#define STREW_TRANSFORMS_IMPORT_SCALARS_H

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/PatternMatch.h"

namespace mlir::strew {

/// Copies a block of arithmetic on tensors of rank 0 as arithmetic on their elements.
LogicalResult scalarize(OpBuilder &builder, Block &block, IRMapping &scalars);

/// For an integer or a tensor of them. Any other type stays.
Type toSignless(Type type);

SmallVector<Value> castToSignless(OpBuilder &builder, Location loc, ValueRange tensors);

void replaceCastingSigns(RewriterBase &rewriter, Operation *op, ValueRange signless);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_IMPORT_SCALARS_H
