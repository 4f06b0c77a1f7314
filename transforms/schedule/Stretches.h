// A *stretch* is a run of ops between loops, branches, barriers and external kernels. The schedule
// moves nothing from one to another.

#ifndef STREW_TRANSFORMS_SCHEDULE_STRETCHES_H
#define STREW_TRANSFORMS_SCHEDULE_STRETCHES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <vector>

namespace mlir::strew {

bool endsStretch(Operation *op);

SmallVector<Block *> findCommunicatingBlocks(func::FuncOp local);

struct Stretch {
  std::vector<Operation *> ops;
  Operation *end = nullptr;
};

/// Those that have a collective.
std::vector<Stretch> findStretches(func::FuncOp local);

/// The ops of its own block that make what `op` uses.
SmallVector<Operation *> getMakers(Operation *op);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_SCHEDULE_STRETCHES_H
