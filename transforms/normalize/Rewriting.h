// Steps that several normalising rewrites share.

#ifndef STREW_TRANSFORMS_NORMALIZE_REWRITING_H
#define STREW_TRANSFORMS_NORMALIZE_REWRITING_H

#include "mlir/IR/PatternMatch.h"

namespace mlir::strew {

/// `input` reshaped to `sizes`, looking through a view that made it.
Value createView(OpBuilder &builder, Location loc, Value input, ArrayRef<OpFoldResult> sizes);

/// Replaces an op that has one result, and keeps its type and its unknown attributes.
void replaceKeepingAttributes(RewriterBase &rewriter, Operation *op, Value replacement);

void eraseDeadOps(Operation *root);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_NORMALIZE_REWRITING_H
