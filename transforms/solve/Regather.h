#ifndef STREW_TRANSFORMS_SOLVE_REGATHER_H
#define STREW_TRANSFORMS_SOLVE_REGATHER_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::strew {

/// Trades time for memory. A tensor is gathered once for all its users, so the gathered copy of a
/// weight lives from the forward pass to the backward pass, or for all of a loop. This puts a
/// `strew.barrier` before such late users, so that each gathers for itself. Tells whether it did.
bool regatherLate(func::FuncOp function);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_SOLVE_REGATHER_H
