#ifndef STREW_CONVERSION_FUSE_TILEATTENTION_H
#define STREW_CONVERSION_FUSE_TILEATTENTION_H

#include "dialect/AttentionOp.h"

#include "mlir/IR/PatternMatch.h"

namespace mlir::strew {

/// Writes `op` out for a tile of queries at a time, so that its memory is linear in the length.
void writeOutAttentionInTiles(RewriterBase &rewriter, AnyAttentionOp op);

} // namespace mlir::strew

#endif // STREW_CONVERSION_FUSE_TILEATTENTION_H
