// The logits of a language model are *wide*: each row is many times as long as that of the
// product's input. Yet a loss needs one row of them at a time. So a loop can make them in *chunks*
// of rows:
//
//   %logits = %h @ %w                  for each chunk:
//   %losses = f(%logits)                 %losses[chunk] = f(%h[chunk] @ %w)
//   -- pause --                  ->    -- pause --
//   %dw = %h' @ g(%logits)             for each chunk:
//                                        %dw += %h[chunk]' @ g(%h[chunk] @ %w)

#ifndef STREW_TRANSFORMS_SCHEDULE_CHUNKS_H
#define STREW_TRANSFORMS_SCHEDULE_CHUNKS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::strew {

/// Does that for each wide product whose rows are reduced, unless an op needs it whole. Tells
/// whether there was one.
bool computeLossInChunks(func::FuncOp local);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_SCHEDULE_CHUNKS_H
