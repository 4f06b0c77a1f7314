#ifndef STREW_SUPPORT_DEADOPS_H
#define STREW_SUPPORT_DEADOPS_H

#include "mlir/IR/Operation.h"

namespace mlir::strew {

/// Erases what has no effect and no use.
void removeDeadOps(Operation *root);

} // namespace mlir::strew

#endif // STREW_SUPPORT_DEADOPS_H
