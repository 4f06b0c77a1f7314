#ifndef STREW_RUNTIME_CUDA_LTPRODUCT_H
#define STREW_RUNTIME_CUDA_LTPRODUCT_H

#include "runtime/descriptor/Descriptor.h"

#include "absl/status/statusor.h"

#include <cublasLt.h>
#include <cublas_v2.h>

#include <cstddef>
#include <cstdint>
#include <optional>

namespace strew::cuda {

/// A cuBLAS handle, with the stream and workspace that it has been given.
struct BlasQueue {
  cublasHandle_t handle;
  cudaStream_t stream;
  void *workspace;
  size_t workspaceBytes;
};

std::optional<cudaDataType> dataTypeOf(abi::ElementType type);

/// As it lies in memory, in column-major order.
struct StoredMatrix {
  void *data;
  cudaDataType type;
  int64_t rows;
  int64_t columns;
  int64_t leading;
  cublasOperation_t operation = CUBLAS_OP_N;
};

/// D = activation(scale op(A) op(B) + bias + addend), as one call to cuBLASLt. No size is 0.
struct LtProduct {
  /// Nothing if cuBLASLt has no algorithm for these sizes, types and alignments.
  absl::StatusOr<std::optional<cublasLtMatmulAlgo_t>> findAlgorithm(const BlasQueue &queue) const;
  absl::Status enqueue(const BlasQueue &queue, const cublasLtMatmulAlgo_t &algorithm) const;

  StoredMatrix a;
  StoredMatrix b;
  StoredMatrix d;
  cublasComputeType_t compute = CUBLAS_COMPUTE_32F;
  /// One column.
  const void *bias = nullptr;
  /// It lies as D does, and may be D.
  const void *addend = nullptr;
  abi::Activation activation = abi::Activation::None;
  /// One f32 on the device, for 8-bit floats only.
  const void *scale = nullptr;
};

} // namespace strew::cuda

#endif // STREW_RUNTIME_CUDA_LTPRODUCT_H
