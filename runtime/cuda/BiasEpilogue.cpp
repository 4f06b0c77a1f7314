#include "runtime/cuda/BiasEpilogue.h"

#include "runtime/Abi.h"
#include "runtime/cuda/Status.h"

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

namespace strew::cuda {
namespace {

template <typename T>
absl::Status set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name, T value) {
  return STREW_CALL(cublasLtMatmulDescSetAttribute, operation, name,
                    static_cast<const void *>(&value), sizeof value);
}

template <typename T>
absl::Status set(cublasLtMatmulPreference_t wishes, cublasLtMatmulPreferenceAttributes_t name,
                 T value) {
  return STREW_CALL(cublasLtMatmulPreferenceSetAttribute, wishes, name, &value, sizeof value);
}

uint32_t alignmentOf(const StoredMatrix &matrix) {
  uintptr_t bits = reinterpret_cast<uintptr_t>(matrix.data) | abi::kAlignment;
  return static_cast<uint32_t>(bits & -bits);
}

} // namespace

absl::StatusOr<bool> enqueueWithBias(const BlasQueue &queue, const StoredMatrix &a,
                                     const StoredMatrix &b, const StoredMatrix &c, const void *bias,
                                     cublasComputeType_t compute) {
  // The heuristic cannot be told the bias's alignment, and its kernels may load it as vectors.
  constexpr uintptr_t kVectorBytes = 16;
  if (reinterpret_cast<uintptr_t>(bias) % kVectorBytes != 0)
    return false;

  // These descriptors lie on the stack, so nothing is allocated.
  std::array<cublasLtMatrixLayoutOpaque_t, 3> layouts{};
  auto &[aLayout, bLayout, cLayout] = layouts;
  for (auto [matrix, layout] : {std::pair(&a, &aLayout), {&b, &bLayout}, {&c, &cLayout}}) {
    if (std::max(matrix->leading, matrix->columns) > INT32_MAX)
      return false;
    STREW_CHECK_CALL(cublasLtMatrixLayoutInit, layout, matrix->type, matrix->rows, matrix->columns,
                     matrix->leading);
  }

  const bool isWide = compute == CUBLAS_COMPUTE_64F;
  cublasLtMatmulDescOpaque_t operation{};
  STREW_CHECK_CALL(cublasLtMatmulDescInit, &operation, compute, isWide ? CUDA_R_64F : CUDA_R_32F);
  STREW_RETURN_IF_ERROR(set<int32_t>(&operation, CUBLASLT_MATMUL_DESC_TRANSA, a.operation));
  STREW_RETURN_IF_ERROR(set<int32_t>(&operation, CUBLASLT_MATMUL_DESC_TRANSB, b.operation));
  STREW_RETURN_IF_ERROR(
      set<uint32_t>(&operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS));
  STREW_RETURN_IF_ERROR(set(&operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias));

  cublasLtMatmulPreferenceOpaque_t wishes{};
  STREW_CHECK_CALL(cublasLtMatmulPreferenceInit, &wishes);
  STREW_RETURN_IF_ERROR(
      set<uint64_t>(&wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, queue.workspaceBytes));
  // The other ways to split k sum in the output's type, or with atomics.
  STREW_RETURN_IF_ERROR(set<uint32_t>(&wishes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                      CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));
  for (auto [name, matrix] : {std::pair(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, &a),
                              {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, &b},
                              {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, &c},
                              {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, &c}})
    STREW_RETURN_IF_ERROR(set(&wishes, name, alignmentOf(*matrix)));

  // The manual allows a cuBLAS handle to serve as cublasLt's.
  auto *handle = reinterpret_cast<cublasLtHandle_t>(queue.handle);
  cublasLtMatmulHeuristicResult_t choice{};
  int count = 0;
  cublasStatus_t searched = cublasLtMatmulAlgoGetHeuristic(
      handle, &operation, &aLayout, &bLayout, &cLayout, &cLayout, &wishes, 1, &choice, &count);
  if (searched != CUBLAS_STATUS_NOT_SUPPORTED)
    STREW_RETURN_IF_ERROR(check(searched, "cublasLtMatmulAlgoGetHeuristic"));
  if (searched == CUBLAS_STATUS_NOT_SUPPORTED || count == 0)
    return false;

  // All bits are clear in a zero of either width.
  const double wideOne = 1, zero = 0;
  const float one = 1;
  const void *alpha = isWide ? static_cast<const void *>(&wideOne) : &one;
  STREW_CHECK_CALL(cublasLtMatmul, handle, &operation, alpha, a.data, &aLayout, b.data, &bLayout,
                   &zero, c.data, &cLayout, c.data, &cLayout, &choice.algo, queue.workspace,
                   queue.workspaceBytes, queue.stream);
  return true;
}

} // namespace strew::cuda
