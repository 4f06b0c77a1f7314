#ifndef STREW_CONVERSION_GPU_ASSEMBLE_H
#define STREW_CONVERSION_GPU_ASSEMBLE_H

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

#include <string>

namespace mlir::strew::cuda {

/// What the CUDA driver loads. `kernels` is left in the NVVM dialect.
FailureOr<std::string> makeImage(gpu::GPUModuleOp kernels, StringRef chip);

LogicalResult checkChip(Location location, StringRef chip);

} // namespace mlir::strew::cuda

#endif // STREW_CONVERSION_GPU_ASSEMBLE_H
