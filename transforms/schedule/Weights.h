#ifndef STREW_TRANSFORMS_SCHEDULE_WEIGHTS_H
#define STREW_TRANSFORMS_SCHEDULE_WEIGHTS_H

#include "mlir/IR/Value.h"

namespace mlir::strew {

/// The ops that make `tensor` from one argument of the function alone, by views, conversions and
/// collectives, last first. That is how a weight is made ready for its use. Otherwise nothing.
SmallVector<Operation *> getPreparation(Value tensor);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_SCHEDULE_WEIGHTS_H
