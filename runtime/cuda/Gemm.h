#ifndef STREW_RUNTIME_CUDA_GEMM_H
#define STREW_RUNTIME_CUDA_GEMM_H

#include "runtime/Abi.h"
#include "runtime/cuda/BiasEpilogue.h"
#include "runtime/descriptor/Descriptor.h"

#include "absl/status/status.h"

namespace strew::cuda {

/// Enqueues `abi::Services::product` on `stream`, which is the handle's. Each matrix needs a stride
/// of 1.
absl::Status enqueueProduct(const BlasQueue &queue, const abi::Product &product,
                            const abi::Buffer *buffers);

} // namespace strew::cuda

#endif // STREW_RUNTIME_CUDA_GEMM_H
