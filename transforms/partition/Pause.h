#ifndef STREW_TRANSFORMS_PARTITION_PAUSE_H
#define STREW_TRANSFORMS_PARTITION_PAUSE_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::strew {

/// Gives a local function that has `strew.late` tensors its pause: after all that the other results
/// need, and before the first op that needs a late argument.
void insertPause(func::FuncOp function);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PARTITION_PAUSE_H
