// cuBLAS, from its manual's definition: C = alpha op(A) op(B) + beta C, where element (i, j) of a
// matrix lies at i + j * ld.

#include "test/gpu/simulator/Machine.h"
#include "test/gpu/simulator/Memory.h"

#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <algorithm>
#include <bit>
#include <complex>
#include <cstdlib>
#include <cstring>
#include <numbers>

using namespace strew::sim;

// NOLINTBEGIN(readability-identifier-naming): cuBLAS's names.

struct cublasContext {
  int device = 0;
  cudaStream_t stream = nullptr;
  cublasMath_t mode = CUBLAS_DEFAULT_MATH;
  void *workspace = nullptr;
  bool hasLoadedKernels = false;
};

namespace {

constexpr int kInvalid = CUBLAS_STATUS_INVALID_VALUE;
constexpr size_t kLeastWorkspace = size_t{16} << 10;

struct Matrix {
  const void *data;
  cudaDataType type;
  int64_t rows;
  int64_t columns;
  int64_t ld;
  int64_t stride;
};

struct Gemm {
  bool transposesA;
  bool transposesB;
  Matrix a;
  Matrix b;
  Matrix c;
  int64_t batches;
  const void *alpha;
  const void *beta;
  cublasComputeType_t compute;
  /// One element for each row of C.
  const void *bias = nullptr;
  /// Read in the place of C.
  const void *addend = nullptr;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  /// On the device.
  const void *scale = nullptr;
};

Matrix operand(cublasOperation_t op, const void *data, cudaDataType type, int64_t rows,
               int64_t columns, int64_t ld, int64_t stride) {
  require(op == CUBLAS_OP_N || op == CUBLAS_OP_T, kInvalid, "an operation other than N or T");
  if (op == CUBLAS_OP_T)
    std::swap(rows, columns);
  return {data, type, rows, columns, ld, stride};
}

bool batchesOverlap(const Matrix &c, int64_t batches) {
  for (int64_t apart = 1; apart < batches; ++apart) {
    int64_t distance = apart * std::abs(c.stride);
    int64_t columns = distance / c.ld, rows = distance % c.ld;
    if ((columns < c.columns && rows < c.rows) || (columns + 1 < c.columns && c.ld - rows < c.rows))
      return true;
  }
  return false;
}

template <typename T>
T *elementsOf(const Work &work, const Matrix &matrix, int64_t batch, Access access) {
  const T *first = static_cast<const T *>(matrix.data) + batch * matrix.stride;
  require(reinterpret_cast<uintptr_t>(first) % sizeof(T) == 0, kInvalid, "a misaligned matrix");
  int64_t span = (matrix.columns - 1) * matrix.ld + matrix.rows;
  return reinterpret_cast<T *>(touch(work, first, span * sizeof(T), access));
}

float roundToTf32(float value) {
  return std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x1000) & ~0x1fffU);
}

template <typename Sum>
Sum activate(uint32_t epilogue, Sum x) {
  if constexpr (std::is_floating_point_v<Sum>) {
    if (epilogue & CUBLASLT_EPILOGUE_RELU)
      return std::fmax(x, 0);
    if (epilogue & CUBLASLT_EPILOGUE_GELU)
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
  }
  return x;
}

template <typename In, typename Out, typename Sum, typename Right = In>
std::function<bool(Work &)> multiplier(const Gemm &gemm) {
  auto alpha = *static_cast<const Sum *>(gemm.alpha);
  auto beta = *static_cast<const Sum *>(gemm.beta);
  auto widen = [=](auto value) {
    if constexpr (std::is_same_v<In, float>)
      return gemm.compute == CUBLAS_COMPUTE_32F_FAST_TF32 ? roundToTf32(value) : value;
    else
      return static_cast<Sum>(value);
  };
  return [=](Work &work) {
    int64_t depth = gemm.transposesA ? gemm.a.rows : gemm.a.columns;
    for (int64_t batch = 0; batch < gemm.batches; ++batch) {
      const In *a = elementsOf<In>(work, gemm.a, batch, Access::Read);
      const Right *b = elementsOf<Right>(work, gemm.b, batch, Access::Read);
      Out *c = elementsOf<Out>(work, gemm.c, batch, Access::Write);
      const Out *bias = gemm.bias ? elementsOf<Out>(work, {gemm.bias, gemm.c.type, gemm.c.rows, 1},
                                                    0, Access::Read)
                                  : nullptr;
      Matrix added = gemm.c;
      added.data = gemm.addend;
      const Out *addend = gemm.addend ? elementsOf<Out>(work, added, 0, Access::Read) : c;
      const Sum factor = gemm.scale
                             ? alpha * Sum(*elementsOf<float>(work, {gemm.scale, CUDA_R_32F, 1, 1},
                                                              0, Access::Read))
                             : alpha;
      std::vector<Sum> column(gemm.c.rows);
      for (int64_t j = 0; j < gemm.c.columns; ++j) {
        std::ranges::fill(column, Sum{});
        for (int64_t l = 0; l < depth; ++l) {
          Sum right = widen(gemm.transposesB ? b[j + l * gemm.b.ld] : b[l + j * gemm.b.ld]);
          for (int64_t i = 0; i < gemm.c.rows; ++i)
            column[i] +=
                widen(gemm.transposesA ? a[l + i * gemm.a.ld] : a[i + l * gemm.a.ld]) * right;
        }
        for (int64_t i = 0; i < gemm.c.rows; ++i) {
          const int64_t at = i + j * gemm.c.ld;
          Sum sum = factor * column[i] + (bias ? static_cast<Sum>(bias[i]) : Sum{});
          if (beta != Sum{})
            sum += beta * static_cast<Sum>(addend[at]);
          c[at] = static_cast<Out>(activate(gemm.epilogue, sum));
        }
      }
    }
    return true;
  };
}

bool isFloat8(const Matrix &matrix) {
  return matrix.type == CUDA_R_8F_E4M3 || matrix.type == CUDA_R_8F_E5M2;
}

template <typename Out>
std::function<bool(Work &)> float8Multiplier(const Gemm &gemm) {
  require(gemm.transposesA && !gemm.transposesB && gemm.a.ld % 16 == 0 && gemm.b.ld % 16 == 0 &&
              gemm.c.ld * sizeof(Out) % 16 == 0 &&
              (gemm.a.type == CUDA_R_8F_E4M3 || gemm.b.type == CUDA_R_8F_E4M3),
          CUBLAS_STATUS_NOT_SUPPORTED,
          "8-bit floats need A transposed, B not, aligned columns and an e4m3");
  if (gemm.a.type == CUDA_R_8F_E5M2)
    return multiplier<__nv_fp8_e5m2, Out, float, __nv_fp8_e4m3>(gemm);
  return gemm.b.type == CUDA_R_8F_E5M2 ? multiplier<__nv_fp8_e4m3, Out, float, __nv_fp8_e5m2>(gemm)
                                       : multiplier<__nv_fp8_e4m3, Out, float>(gemm);
}

/// The rows of the manual's table of types that sum in at least 32 floating-point bits.
std::function<bool(Work &)> multiplierFor(const Gemm &gemm) {
  using C32 = std::complex<float>;
  using C64 = std::complex<double>;
  using Bf16 = __nv_bfloat16;
  if (isFloat8(gemm.a) && isFloat8(gemm.b) && gemm.c.type == CUDA_R_32F)
    return float8Multiplier<float>(gemm);
  if (isFloat8(gemm.a) && isFloat8(gemm.b))
    return gemm.c.type == CUDA_R_16F ? float8Multiplier<__half>(gemm)
                                     : float8Multiplier<Bf16>(gemm);
  static constexpr struct {
    cublasComputeType_t compute;
    cudaDataType in;
    cudaDataType out;
    std::function<bool(Work &)> (*make)(const Gemm &);
  } kTable[] = {
      {CUBLAS_COMPUTE_32F, CUDA_R_16F, CUDA_R_16F, multiplier<__half, __half, float>},
      {CUBLAS_COMPUTE_32F, CUDA_R_16F, CUDA_R_32F, multiplier<__half, float, float>},
      {CUBLAS_COMPUTE_32F, CUDA_R_16BF, CUDA_R_16BF, multiplier<Bf16, Bf16, float>},
      {CUBLAS_COMPUTE_32F, CUDA_R_16BF, CUDA_R_32F, multiplier<Bf16, float, float>},
      {CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_32F, multiplier<float, float, float>},
      {CUBLAS_COMPUTE_32F, CUDA_C_32F, CUDA_C_32F, multiplier<C32, C32, C32>},
      {CUBLAS_COMPUTE_32F_FAST_TF32, CUDA_R_32F, CUDA_R_32F, multiplier<float, float, float>},
      {CUBLAS_COMPUTE_32F_FAST_TF32, CUDA_C_32F, CUDA_C_32F, multiplier<C32, C32, C32>},
      {CUBLAS_COMPUTE_64F, CUDA_R_64F, CUDA_R_64F, multiplier<double, double, double>},
      {CUBLAS_COMPUTE_64F, CUDA_C_64F, CUDA_C_64F, multiplier<C64, C64, C64>},
  };
  for (const auto &row : kTable)
    if (row.compute == gemm.compute && row.in == gemm.a.type && row.in == gemm.b.type &&
        row.out == gemm.c.type)
      return row.make(gemm);
  throw Rejection{CUBLAS_STATUS_NOT_SUPPORTED, "an unsupported combination of types"};
}

void checkHandle(cublasHandle_t handle) {
  require(handle, CUBLAS_STATUS_NOT_INITIALIZED, "a null handle");
  require(handle->device == currentDevice(), kInvalid, "the handle belongs to another device");
}

void enqueue(Machine &machine, const char *name, cublasHandle_t handle, const Gemm &gemm) {
  checkHandle(handle);
  require(machine.streams.contains(handle->stream), kInvalid, "the handle has no stream");
  require(handle->workspace || !handle->stream->capture, kInvalid,
          "a capture without a workspace, which would allocate");
  if (!std::exchange(handle->hasLoadedKernels, true) && machine.sharesDriverLock)
    require(!awaitsOtherRanks(handle->device), kInvalid,
            "loading its kernel would wait for a collective, and keep the other ranks from joining "
            "that");
  for (const Matrix &matrix : {gemm.a, gemm.b, gemm.c}) {
    require(matrix.rows > 0 && matrix.columns > 0 && gemm.batches > 0, kInvalid,
            "a size that is negative, or zero, whose effect is undocumented");
    require(matrix.ld >= matrix.rows, kInvalid, "a leading dimension below the number of rows");
  }
  require(!batchesOverlap(gemm.c, gemm.batches), kInvalid, "the batches of C overlap");
  require(gemm.alpha && gemm.beta && !Allocation::find(gemm.alpha) && !Allocation::find(gemm.beta),
          kInvalid, "alpha and beta must be on the host");
  if (gemm.c.type == CUDA_R_16F || gemm.c.type == CUDA_R_16BF)
    require(handle->mode & CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION, kInvalid,
            "this math mode may sum in 16 bits");

  auto run = [multiply = multiplierFor(gemm), workspace = handle->workspace](Work &work) {
    if (workspace)
      touch(work, workspace, 1, Access::Write);
    return multiply(work);
  };
  machine.enqueue(handle->stream, {.name = name, .run = run});
}

// What cublasLt's opaque structs hold here.

struct Operation {
  cublasComputeType_t compute;
  cudaDataType scale;
  int32_t transposeA = CUBLAS_OP_N;
  int32_t transposeB = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void *bias = nullptr;
  const void *scaleOfA = nullptr;
};

/// An algorithm is the preference that it was found with, and needs all that it allows.
struct Preference {
  uint64_t workspaceBytes = 0;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  uint32_t alignments[4] = {256, 256, 256, 256};
};

template <typename T, typename Opaque>
T &contentsOf(Opaque *opaque) {
  static_assert(sizeof(T) <= sizeof(Opaque));
  return *reinterpret_cast<T *>(opaque);
}

template <typename T>
void assign(T &attribute, const void *value, size_t bytes) {
  require(bytes == sizeof(T), kInvalid, "an attribute of the wrong size");
  std::memcpy(static_cast<void *>(&attribute), value, bytes);
}

Matrix placed(cublasLtMatrixLayout_t layout, const void *data, uint32_t alignment) {
  require(reinterpret_cast<uintptr_t>(data) % alignment == 0, kInvalid,
          "a matrix is less aligned than its algorithm needs");
  Matrix matrix = contentsOf<Matrix>(layout);
  matrix.data = data;
  return matrix;
}

void checkEpilogue(const Gemm &gemm, const Operation &operation) {
  auto [m, k] = gemm.transposesA ? std::pair(gemm.a.columns, gemm.a.rows)
                                 : std::pair(gemm.a.rows, gemm.a.columns);
  auto [depth, n] = gemm.transposesB ? std::pair(gemm.b.columns, gemm.b.rows)
                                     : std::pair(gemm.b.rows, gemm.b.columns);
  require(m == gemm.c.rows && n == gemm.c.columns && k == depth, kInvalid,
          "the sizes do not match");
  require(!(operation.epilogue & CUBLASLT_EPILOGUE_BIAS) == !operation.bias, kInvalid,
          "the epilogue and the bias do not match");
  require(!operation.scaleOfA || isFloat8(gemm.a), kInvalid, "only 8-bit floats have a scale");
  require(reinterpret_cast<uintptr_t>(operation.bias) % 16 == 0, kInvalid,
          "the bias is misaligned");
  require(operation.scale == (gemm.compute == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F) &&
              gemm.c.type != CUDA_C_32F && gemm.c.type != CUDA_C_64F,
          CUBLAS_STATUS_NOT_SUPPORTED, "an unsupported combination of types");
}

} // namespace

extern "C" {

const char *cublasGetStatusString(cublasStatus_t) { return "the simulated device found a fault"; }

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
  return enter<cublasStatus_t>(__func__, [&](Machine &machine) {
    require(machine.deviceCount > 0 && machine.activeCaptures == 0, CUBLAS_STATUS_NOT_INITIALIZED,
            "there is no device, or a stream is captured");
    *handle = new cublasContext{.device = currentDevice()};
  });
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  return enter<cublasStatus_t>(__func__, [&](Machine &machine) {
    checkHandle(handle);
    machine.waitForDevice(handle->device);
    delete handle;
  });
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t streamId) {
  return enter<cublasStatus_t>(__func__, [&](Machine &machine) {
    checkHandle(handle);
    require(machine.streams.contains(streamId) && streamId->device == handle->device, kInvalid,
            "not a stream of the handle's device");
    handle->stream = streamId;
    handle->workspace = nullptr;
  });
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace,
                                  size_t workspaceSizeInBytes) {
  return enter<cublasStatus_t>(__func__, [&](Machine &) {
    checkHandle(handle);
    require(reinterpret_cast<uintptr_t>(workspace) % 256 == 0 &&
                workspaceSizeInBytes >= kLeastWorkspace,
            kInvalid, "the workspace is misaligned or too small");
    handle->workspace = workspace;
  });
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  return enter<cublasStatus_t>(__func__, [&](Machine &) {
    checkHandle(handle);
    handle->mode = mode;
  });
}

cublasStatus_t cublasGemmEx_64(cublasHandle_t handle, cublasOperation_t transa,
                               cublasOperation_t transb, int64_t m, int64_t n, int64_t k,
                               const void *alpha, const void *A, cudaDataType Atype, int64_t lda,
                               const void *B, cudaDataType Btype, int64_t ldb, const void *beta,
                               void *C, cudaDataType Ctype, int64_t ldc,
                               cublasComputeType_t computeType, cublasGemmAlgo_t) {
  return enter<cublasStatus_t>(__func__, [&](Machine &machine) {
    enqueue(machine, "cublasGemmEx", handle,
            {transa == CUBLAS_OP_T, transb == CUBLAS_OP_T, operand(transa, A, Atype, m, k, lda, 0),
             operand(transb, B, Btype, k, n, ldb, 0), Matrix{C, Ctype, m, n, ldc, 0}, 1, alpha,
             beta, computeType});
  });
}

cublasStatus_t cublasGemmStridedBatchedEx_64(
    cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int64_t m, int64_t n,
    int64_t k, const void *alpha, const void *A, cudaDataType Atype, int64_t lda, long long strideA,
    const void *B, cudaDataType Btype, int64_t ldb, long long strideB, const void *beta, void *C,
    cudaDataType Ctype, int64_t ldc, long long strideC, int64_t batchCount,
    cublasComputeType_t computeType, cublasGemmAlgo_t) {
  return enter<cublasStatus_t>(__func__, [&](Machine &machine) {
    enqueue(machine, "cublasGemmStridedBatchedEx", handle,
            {transa == CUBLAS_OP_T, transb == CUBLAS_OP_T,
             operand(transa, A, Atype, m, k, lda, strideA),
             operand(transb, B, Btype, k, n, ldb, strideB), Matrix{C, Ctype, m, n, ldc, strideC},
             batchCount, alpha, beta, computeType});
  });
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t matLayout, size_t,
                                                 cudaDataType type, uint64_t rows, uint64_t cols,
                                                 int64_t ld) {
  return enter<cublasStatus_t>(__func__, [&](Machine &) {
    contentsOf<Matrix>(matLayout) = {
        nullptr, type, static_cast<int64_t>(rows), static_cast<int64_t>(cols), ld, 0};
  });
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t matmulDesc, size_t,
                                               cublasComputeType_t computeType,
                                               cudaDataType_t scaleType) {
  return enter<cublasStatus_t>(
      __func__, [&](Machine &) { contentsOf<Operation>(matmulDesc) = {computeType, scaleType}; });
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void *buf,
                                              size_t sizeInBytes) {
  return enter<cublasStatus_t>(__func__, [&](Machine &) {
    auto &operation = contentsOf<Operation>(matmulDesc);
    switch (attr) {
    case CUBLASLT_MATMUL_DESC_TRANSA:
      return assign(operation.transposeA, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_TRANSB:
      return assign(operation.transposeB, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE:
      return assign(operation.epilogue, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
      return assign(operation.bias, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_A_SCALE_POINTER:
      return assign(operation.scaleOfA, buf, sizeInBytes);
    default:
      throw Rejection{kInvalid, "this attribute is not simulated"};
    }
  });
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t pref, size_t) {
  return enter<cublasStatus_t>(__func__, [&](Machine &) { contentsOf<Preference>(pref) = {}; });
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void *buf, size_t sizeInBytes) {
  return enter<cublasStatus_t>(__func__, [&](Machine &) {
    auto &preference = contentsOf<Preference>(pref);
    if (attr == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
      return assign(preference.workspaceBytes, buf, sizeInBytes);
    if (attr == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
      return assign(preference.reductions, buf, sizeInBytes);
    require(attr >= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES &&
                attr <= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
            kInvalid, "this attribute is not simulated");
    assign(preference.alignments[attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES], buf,
           sizeInBytes);
  });
}

/// The real one may find nothing. This one does so for a result with an odd number of rows.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
    cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t Ddesc,
    cublasLtMatmulPreference_t preference, int,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int *returnAlgoCount) {
  return enter<cublasStatus_t>(__func__, [&](Machine &) {
    checkHandle(reinterpret_cast<cublasHandle_t>(lightHandle));
    *returnAlgoCount = contentsOf<Matrix>(Ddesc).rows % 2 == 0;
    if (*returnAlgoCount > 0)
      contentsOf<Preference>(&heuristicResultsArray->algo) = contentsOf<Preference>(preference);
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *A, cublasLtMatrixLayout_t Adesc,
                              const void *B, cublasLtMatrixLayout_t Bdesc, const void *beta,
                              const void *C, cublasLtMatrixLayout_t Cdesc, void *D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspaceSizeInBytes, cudaStream_t stream) {
  return enter<cublasStatus_t>(__func__, [&](Machine &machine) {
    const auto &operation = contentsOf<Operation>(computeDesc);
    const auto &needs = contentsOf<const Preference>(algo);
    require(needs.alignments[0] > 0, kInvalid, "an algorithm that no search found");
    require(Cdesc == Ddesc, kInvalid, "a layout of C other than D's is not simulated");
    require(workspaceSizeInBytes >= needs.workspaceBytes, kInvalid, "the workspace is too small");
    const Gemm gemm{operation.transposeA == CUBLAS_OP_T,
                    operation.transposeB == CUBLAS_OP_T,
                    placed(Adesc, A, needs.alignments[0]),
                    placed(Bdesc, B, needs.alignments[1]),
                    placed(Ddesc, D, needs.alignments[3]),
                    1,
                    alpha,
                    beta,
                    operation.compute,
                    operation.bias,
                    placed(Cdesc, C, needs.alignments[2]).data,
                    operation.epilogue,
                    operation.scaleOfA};
    checkEpilogue(gemm, operation);
    // The handle's own stream, workspace and mode do not apply.
    cublasContext call{
        reinterpret_cast<cublasHandle_t>(lightHandle)->device, stream,
        needs.reductions & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE
            ? CUBLAS_DEFAULT_MATH
            : CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION,
        workspace,
        std::exchange(reinterpret_cast<cublasHandle_t>(lightHandle)->hasLoadedKernels, true)};
    enqueue(machine, "cublasLtMatmul", &call, gemm);
  });
}

} // extern "C"

// NOLINTEND(readability-identifier-naming)
