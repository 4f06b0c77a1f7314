#include "runtime/cuda/LtProduct.h"

#include "runtime/Abi.h"
#include "runtime/cuda/Status.h"

#include <algorithm>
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

uint32_t alignmentOf(const void *data) {
  uintptr_t bits = reinterpret_cast<uintptr_t>(data) | abi::kAlignment;
  return static_cast<uint32_t>(bits & -bits);
}

cublasLtEpilogue_t epilogueOf(const LtProduct &product) {
  switch (product.activation) {
  case abi::Activation::Relu:
    return product.bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
  case abi::Activation::Gelu:
    return product.bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
  default:
    return product.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
  }
}

/// These lie on the stack, so nothing is allocated.
struct LtDescriptors {
  absl::Status describe(const LtProduct &product) {
    for (auto [matrix, layout] : {std::pair(&product.a, &a), {&product.b, &b}, {&product.d, &d}})
      STREW_CHECK_CALL(cublasLtMatrixLayoutInit, layout, matrix->type, matrix->rows,
                       matrix->columns, matrix->leading);
    STREW_CHECK_CALL(cublasLtMatmulDescInit, &operation, product.compute,
                     product.compute == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F);
    STREW_RETURN_IF_ERROR(
        set<int32_t>(&operation, CUBLASLT_MATMUL_DESC_TRANSA, product.a.operation));
    STREW_RETURN_IF_ERROR(
        set<int32_t>(&operation, CUBLASLT_MATMUL_DESC_TRANSB, product.b.operation));
    if (product.bias)
      STREW_RETURN_IF_ERROR(set(&operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias));
    if (product.scale)
      STREW_RETURN_IF_ERROR(set(&operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, product.scale));
    return set<uint32_t>(&operation, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogueOf(product));
  }

  cublasLtMatrixLayoutOpaque_t a{};
  cublasLtMatrixLayoutOpaque_t b{};
  cublasLtMatrixLayoutOpaque_t d{};
  cublasLtMatmulDescOpaque_t operation{};
};

/// The manual allows a cuBLAS handle to serve as cuBLASLt's.
cublasLtHandle_t ltHandleOf(const BlasQueue &queue) {
  return reinterpret_cast<cublasLtHandle_t>(queue.handle);
}

} // namespace

std::optional<cudaDataType> dataTypeOf(abi::ElementType type) {
  constexpr std::pair<abi::ElementType, cudaDataType> kTypes[] = {
      {abi::kF16, CUDA_R_16F},          {abi::kBF16, CUDA_R_16BF},
      {abi::kF32, CUDA_R_32F},          {abi::kF64, CUDA_R_64F},
      {abi::kComplex64, CUDA_C_32F},    {abi::kComplex128, CUDA_C_64F},
      {abi::kF8E4M3FN, CUDA_R_8F_E4M3}, {abi::kF8E5M2, CUDA_R_8F_E5M2}};
  for (auto [ours, theirs] : kTypes)
    if (ours == type)
      return theirs;
  return std::nullopt;
}

absl::StatusOr<std::optional<cublasLtMatmulAlgo_t>>
LtProduct::findAlgorithm(const BlasQueue &queue) const {
  // The heuristic cannot be told the bias's alignment, and its kernels may load it as vectors.
  constexpr uint32_t kVectorBytes = 16;
  if (alignmentOf(bias) < kVectorBytes ||
      std::max({a.leading, a.columns, b.leading, b.columns, d.leading, d.columns}) > INT32_MAX)
    return std::nullopt;
  LtDescriptors described;
  STREW_RETURN_IF_ERROR(described.describe(*this));

  cublasLtMatmulPreferenceOpaque_t wishes{};
  STREW_CHECK_CALL(cublasLtMatmulPreferenceInit, &wishes);
  STREW_RETURN_IF_ERROR(
      set<uint64_t>(&wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, queue.workspaceBytes));
  // The other ways to split k sum in the output's type, or with atomics.
  STREW_RETURN_IF_ERROR(set<uint32_t>(&wishes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                      CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));
  for (auto [name, data] :
       {std::pair(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, addend ? addend : d.data),
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, a.data},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, b.data},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, d.data}})
    STREW_RETURN_IF_ERROR(set(&wishes, name, alignmentOf(data)));

  cublasLtMatmulHeuristicResult_t choice{};
  int count = 0;
  cublasStatus_t searched = cublasLtMatmulAlgoGetHeuristic(
      ltHandleOf(queue), &described.operation, &described.a, &described.b, &described.d,
      &described.d, &wishes, 1, &choice, &count);
  if (searched == CUBLAS_STATUS_NOT_SUPPORTED)
    return std::nullopt;
  STREW_RETURN_IF_ERROR(check(searched, "cublasLtMatmulAlgoGetHeuristic"));
  return count > 0 ? std::optional(choice.algo) : std::nullopt;
}

absl::Status LtProduct::enqueue(const BlasQueue &queue,
                                const cublasLtMatmulAlgo_t &algorithm) const {
  LtDescriptors described;
  STREW_RETURN_IF_ERROR(described.describe(*this));
  // All bits are clear in a zero of either width.
  const double wideOne = 1, zero = 0;
  const float narrowOne = 1;
  const void *one =
      compute == CUBLAS_COMPUTE_64F ? static_cast<const void *>(&wideOne) : &narrowOne;
  return STREW_CALL(cublasLtMatmul, ltHandleOf(queue), &described.operation, one, a.data,
                    &described.a, b.data, &described.b, addend ? one : &zero,
                    addend ? addend : d.data, &described.d, d.data, &described.d, &algorithm,
                    queue.workspace, queue.workspaceBytes, queue.stream);
}

} // namespace strew::cuda
