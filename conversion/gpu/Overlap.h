#ifndef STREW_CONVERSION_GPU_OVERLAP_H
#define STREW_CONVERSION_GPU_OVERLAP_H

#include "mlir/IR/BuiltinOps.h"

namespace mlir::strew::cuda {

/// Moves the reads of tensors' elements that only kernels need into those kernels, so that the host
/// does not wait for them.
void keepScalarsOnDevice(ModuleOp module);

/// Puts each collective in an `NcclOp`, as early as its inputs and memory allow, and an `AwaitOp`
/// as late as its users do. Memory must not be planned yet.
void overlapCollectives(ModuleOp module);

} // namespace mlir::strew::cuda

#endif // STREW_CONVERSION_GPU_OVERLAP_H
