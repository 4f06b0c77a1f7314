#ifndef STREW_CONVERSION_GPU_HOSTPROGRAM_H
#define STREW_CONVERSION_GPU_HOSTPROGRAM_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Support/LLVM.h"

namespace mlir::strew::cuda {

/// Makes the host program for a GPU, with its collectives started early and its memory planned.
LogicalResult convertToPlannedHost(ModuleOp module);

} // namespace mlir::strew::cuda

#endif // STREW_CONVERSION_GPU_HOSTPROGRAM_H
