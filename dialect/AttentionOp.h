// strew.attention. AttentionOp.td has an example.

#ifndef STREW_DIALECT_ATTENTIONOP_H
#define STREW_DIALECT_ATTENTIONOP_H

#include "dialect/Dialect.h"

#include "mlir/IR/PatternMatch.h"

#define GET_OP_CLASSES
#include "dialect/AttentionOp.h.inc"

namespace mlir::strew {

/// The op's meaning: replaces it with a product, a softmax and a product, in einsums and linalg
/// ops. Those store all of its scores.
void writeOutAttention(RewriterBase &rewriter, AttentionOp op);

void registerAttentionOps(Dialect &dialect);

} // namespace mlir::strew

#endif // STREW_DIALECT_ATTENTIONOP_H
