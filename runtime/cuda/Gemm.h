#ifndef STREW_RUNTIME_CUDA_GEMM_H
#define STREW_RUNTIME_CUDA_GEMM_H

#include "runtime/Abi.h"
#include "runtime/cuda/HelperKernels.h"
#include "runtime/cuda/LtProduct.h"

#include "absl/functional/function_ref.h"
#include "runtime/descriptor/Descriptor.h"

#include "absl/status/status.h"

namespace strew::cuda {

using EpilogueKernel = absl::FunctionRef<absl::Status(const EpilogueParameters &)>;

/// Enqueues `abi::Services::product` on `stream`, which is the handle's. Each matrix needs a stride
/// of 1.
absl::Status enqueueProduct(const BlasQueue &queue, const abi::Product &product,
                            const abi::Buffer *buffers, EpilogueKernel finish);

} // namespace strew::cuda

#endif // STREW_RUNTIME_CUDA_GEMM_H
