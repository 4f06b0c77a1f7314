#ifndef STREW_CONVERSION_GPU_KERNELS_HELPERKERNELS_H
#define STREW_CONVERSION_GPU_KERNELS_HELPERKERNELS_H

#include "runtime/descriptor/Descriptor.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::strew::cuda {

/// Adds those of runtime/cuda/HelperKernels.h that the collective needs and `kernels` lacks.
void addHelperKernels(gpu::GPUModuleOp kernels, const ::strew::abi::Collective &collective,
                      Type element);
/// The same for a product whose result has this element.
void addHelperKernels(gpu::GPUModuleOp kernels, const ::strew::abi::Product &product, Type element);

} // namespace mlir::strew::cuda

#endif // STREW_CONVERSION_GPU_KERNELS_HELPERKERNELS_H
