#ifndef STREW_CONVERSION_IR_DEADOPS_H
#define STREW_CONVERSION_IR_DEADOPS_H

#include "mlir/IR/Operation.h"

namespace mlir::strew {

/// Erases what has no effect and no use.
void removeDeadOps(Operation *root);

} // namespace mlir::strew

#endif // STREW_CONVERSION_IR_DEADOPS_H
