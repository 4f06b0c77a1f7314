#ifndef STREW_DIALECT_ATTENTION_WRITEOUT_H
#define STREW_DIALECT_ATTENTION_WRITEOUT_H

#include "dialect/AttentionOp.h"

#include "mlir/IR/PatternMatch.h"

namespace mlir::strew {

/// The meaning of attention and of its gradient: replaces the op with einsums and linalg ops, which
/// store all of its scores. A gradient is rounded to the element type that its result has now.
void writeOutAttention(RewriterBase &rewriter, Operation *op);

} // namespace mlir::strew

#endif // STREW_DIALECT_ATTENTION_WRITEOUT_H
