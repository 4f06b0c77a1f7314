#ifndef STREW_RUNTIME_CUDA_GEMM_H
#define STREW_RUNTIME_CUDA_GEMM_H

#include "runtime/Abi.h"
#include "runtime/Descriptor.h"

#include "absl/status/status.h"

#include <cublas_v2.h>

namespace strew::cuda {

/// Enqueues `abi::Services::product` on `stream`, which is the handle's. Each matrix needs a stride
/// of 1, and no bias is fused.
absl::Status enqueueProduct(cublasHandle_t handle, cudaStream_t stream, const abi::Product &product,
                            const abi::Buffer *buffers);

} // namespace strew::cuda

#endif // STREW_RUNTIME_CUDA_GEMM_H
