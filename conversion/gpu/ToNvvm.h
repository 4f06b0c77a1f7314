#ifndef STREW_CONVERSION_GPU_TONVVM_H
#define STREW_CONVERSION_GPU_TONVVM_H

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::strew::cuda {

/// Leaves only the LLVM and NVVM dialects in `kernels`, with calls to libdevice.
LogicalResult convertToNvvm(gpu::GPUModuleOp kernels);

} // namespace mlir::strew::cuda

#endif // STREW_CONVERSION_GPU_TONVVM_H
