// StableHLO computes on tensors of rank 0 and on unsigned integers, and linalg's bodies on neither.

#ifndef STREW_TRANSFORMS_IMPORT_SCALARS_H
#define STREW_TRANSFORMS_IMPORT_SCALARS_H

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/PatternMatch.h"

namespace mlir::strew {

/// Copies a block of arithmetic on tensors of rank 0 as arithmetic on their elements.
LogicalResult scalarize(OpBuilder &builder, Block &block, IRMapping &scalars);

/// What `region` returns for these scalars. Empty after an error.
SmallVector<Value> applyRegion(OpBuilder &builder, Region &region, ValueRange arguments);

/// Fills the empty block `scalars` with a copy of `region`, and gives the op that computes its
/// first result there, if there is one.
Operation *traceResult(Region &region, Block &scalars);

/// The element of a tensor of rank 0, if it is a constant.
Attribute getConstantScalar(Value tensor);

/// The element of a tensor of rank 0, without its sign.
Value readScalar(OpBuilder &builder, Location loc, Value tensor);

/// Converts as XLA does. The types have signs, and the values have none.
Value convertElement(OpBuilder &builder, Location loc, Value element, Type from, Type to);

/// For an integer or a tensor of them. Any other type stays.
Type toSignless(Type type);

SmallVector<Value> castToSignless(OpBuilder &builder, Location loc, ValueRange tensors);

void replaceCastingSigns(RewriterBase &rewriter, Operation *op, ValueRange signless);

/// The same, if the types of the results are as `op` says. With no values, it fails silently.
LogicalResult replaceIfTypesFit(RewriterBase &rewriter, Operation *op, ValueRange signless);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_IMPORT_SCALARS_H
