#ifndef STREW_RUNTIME_CUDA_BIASEPILOGUE_H
#define STREW_RUNTIME_CUDA_BIASEPILOGUE_H

#include "absl/status/statusor.h"

#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace strew::cuda {

/// A cuBLAS handle, with the stream and workspace that it has been given.
struct BlasQueue {
  cublasHandle_t handle;
  cudaStream_t stream;
  void *workspace;
  size_t workspaceBytes;
};

/// As it lies in memory, in column-major order.
struct StoredMatrix {
  void *data;
  cudaDataType type;
  int64_t rows;
  int64_t columns;
  int64_t leading;
  cublasOperation_t operation = CUBLAS_OP_N;
};

/// Enqueues C = op(A) op(B), with `bias` added to each column, as one call to cublasLt. False, with
/// nothing done, if that has no algorithm for these sizes and types. No size is 0.
absl::StatusOr<bool> enqueueWithBias(const BlasQueue &queue, const StoredMatrix &a,
                                     const StoredMatrix &b, const StoredMatrix &c, const void *bias,
                                     cublasComputeType_t compute);

} // namespace strew::cuda

#endif // STREW_RUNTIME_CUDA_BIASEPILOGUE_H
