#ifndef STREW_TRANSFORMS_PARTITION_TIDY_H
#define STREW_TRANSFORMS_PARTITION_TIDY_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::strew {

/// Erases what a local program does for nothing. The report counts what is left, so a back end must
/// find no product or collective to drop.
void tidy(func::FuncOp function);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PARTITION_TIDY_H
