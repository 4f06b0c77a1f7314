#include "runtime/cuda/Gemm.h"

#include "runtime/cuda/Status.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace strew::cuda {
namespace {

struct Matrix {
  char *data;
  int64_t elementBytes;
  const int64_t *batchStrides;
  int64_t rows;
  int64_t columns;
  int64_t rowStride;
  int64_t columnStride;

  Matrix(const abi::Buffer &buffer, abi::ElementType type, int64_t batchDimensions)
      : data(static_cast<char *>(buffer.data)), elementBytes(type.bytes()),
        batchStrides(buffer.strides), rows(buffer.sizes[batchDimensions]),
        columns(buffer.sizes[batchDimensions + 1]), rowStride(buffer.strides[batchDimensions]),
        columnStride(buffer.strides[batchDimensions + 1]) {}

  Matrix transposed() const {
    Matrix flipped = *this;
    std::swap(flipped.rows, flipped.columns);
    std::swap(flipped.rowStride, flipped.columnStride);
    return flipped;
  }

  /// Set if the matrix is column-major. The stride of a dimension of size 1 means nothing.
  std::optional<int64_t> leadingDimension() const {
    int64_t leading = columns == 1 ? rows : columnStride;
    if ((rows == 1 || rowStride == 1) && leading >= rows)
      return leading;
    return std::nullopt;
  }

  void advance(int64_t dim, int64_t steps) { data += steps * batchStrides[dim] * elementBytes; }
};

struct Operand {
  cublasOperation_t operation;
  int64_t leading;
};

std::optional<Operand> operandOf(const Matrix &matrix) {
  if (std::optional<int64_t> leading = matrix.leadingDimension())
    return Operand{CUBLAS_OP_N, *leading};
  if (std::optional<int64_t> leading = matrix.transposed().leadingDimension())
    return Operand{CUBLAS_OP_T, *leading};
  return std::nullopt;
}

/// Alpha or beta. A complex number starts with its real part, so this serves for reals too.
union Scale {
  Scale(double value, bool isWide) : wide{value, 0} {
    if (!isWide)
      narrow = {static_cast<float>(value), 0};
  }

  cuDoubleComplex wide;
  cuFloatComplex narrow;
};

/// C = A B for a column-major C. One batch dimension goes to cuBLAS, and the rest are looped over.
class BatchedGemm {
public:
  BatchedGemm(const BlasQueue &queue, const abi::Product &product, const int64_t *batchSizes)
      : queue(queue), product(product), batchSizes(batchSizes),
        inner(std::max_element(batchSizes, batchSizes + product.batchDimensions) - batchSizes) {}

  absl::Status run(Matrix a, Matrix b, Matrix c, int64_t dim = 0) const {
    if (dim == product.batchDimensions)
      return a.columns == 0 ? clear(c) : multiply(a, b, c);
    // What cuBLAS does when k is 0 is not documented.
    if (dim == inner && a.columns > 0)
      return run(a, b, c, dim + 1);
    for (int64_t i = 0; i < batchSizes[dim]; ++i) {
      STREW_RETURN_IF_ERROR(run(a, b, c, dim + 1));
      for (Matrix *matrix : {&a, &b, &c})
        matrix->advance(dim, 1);
    }
    return absl::OkStatus();
  }

  /// `bias` and `addend` may be null.
  absl::Status runWithEpilogue(const Matrix &a, const Matrix &b, const Matrix &c, const void *bias,
                               const void *addend, EpilogueKernel finish) const {
    std::optional<Operand> left = operandOf(a), right = operandOf(b);
    if (a.columns > 0 && left && right) {
      const LtProduct fused{stored(a, *left, product.lhs),
                            stored(b, *right, product.lhs),
                            stored(c, *operandOf(c), product.result),
                            computeType(),
                            bias,
                            addend,
                            product.activation};
      STREW_ASSIGN_OR_RETURN(const auto algorithm, fused.findAlgorithm(queue));
      if (algorithm)
        return fused.enqueue(queue, *algorithm);
    }
    const int64_t leading = *c.leadingDimension();
    if (!addend && bias)
      STREW_RETURN_IF_ERROR(fillColumns(c, std::exchange(bias, nullptr)));
    if (addend && addend != c.data)
      STREW_CHECK_CALL(cudaMemcpy2DAsync, c.data, leading * c.elementBytes, addend,
                       leading * c.elementBytes, c.rows * c.elementBytes, c.columns,
                       cudaMemcpyDeviceToDevice, queue.stream);
    STREW_RETURN_IF_ERROR(run(a, b, c));
    return needsEpilogueKernel(product)
               ? finish({bias, c.data, c.rows * c.columns, c.rows, leading})
               : absl::OkStatus();
  }

private:
  static StoredMatrix stored(const Matrix &matrix, Operand operand, abi::ElementType type) {
    Matrix lying = operand.operation == CUBLAS_OP_N ? matrix : matrix.transposed();
    return {lying.data,    *dataTypeOf(type), lying.rows,
            lying.columns, operand.leading,   operand.operation};
  }

  /// Each copy doubles the columns that are filled.
  absl::Status fillColumns(const Matrix &c, const void *column) const {
    int64_t bytes = c.rows * c.elementBytes, pitch = *c.leadingDimension() * c.elementBytes;
    STREW_CHECK_CALL(cudaMemcpyAsync, c.data, column, bytes, cudaMemcpyDeviceToDevice,
                     queue.stream);
    for (int64_t filled = 1; filled < c.columns; filled *= 2)
      STREW_CHECK_CALL(cudaMemcpy2DAsync, c.data + filled * pitch, pitch, c.data, pitch, bytes,
                       std::min(filled, c.columns - filled), cudaMemcpyDeviceToDevice,
                       queue.stream);
    return absl::OkStatus();
  }

  bool addsToResult() const { return product.accumulates || product.hasBias || product.hasAddend; }

  cublasComputeType_t computeType() const {
    if (product.lhs == abi::kF64 || product.lhs == abi::kComplex128)
      return CUBLAS_COMPUTE_64F;
    return product.allowsTf32 && (product.lhs == abi::kF32 || product.lhs == abi::kComplex64)
               ? CUBLAS_COMPUTE_32F_FAST_TF32
               : CUBLAS_COMPUTE_32F;
  }

  absl::Status clear(const Matrix &c) const {
    if (addsToResult())
      return absl::OkStatus();
    return STREW_CALL(cudaMemset2DAsync, c.data, *c.leadingDimension() * c.elementBytes, 0,
                      c.rows * c.elementBytes, c.columns, queue.stream);
  }

  absl::Status multiply(const Matrix &a, const Matrix &b, const Matrix &c) const {
    std::optional<Operand> left = operandOf(a), right = operandOf(b);
    if (!left || !right)
      return absl::InternalError("cuBLAS cannot read a matrix that has no stride of 1");
    cudaDataType in = *dataTypeOf(product.lhs), out = *dataTypeOf(product.result);

    cublasComputeType_t compute = computeType();
    bool isWide = compute == CUBLAS_COMPUTE_64F;
    Scale alpha(1, isWide), beta(addsToResult() ? 1 : 0, isWide);

    if (product.batchDimensions == 0 || batchSizes[inner] == 1)
      return STREW_CALL(cublasGemmEx_64, queue.handle, left->operation, right->operation, c.rows,
                        c.columns, a.columns, &alpha, a.data, in, left->leading, b.data, in,
                        right->leading, &beta, c.data, out, *c.leadingDimension(), compute,
                        CUBLAS_GEMM_DEFAULT);
    return STREW_CALL(cublasGemmStridedBatchedEx_64, queue.handle, left->operation,
                      right->operation, c.rows, c.columns, a.columns, &alpha, a.data, in,
                      left->leading, a.batchStrides[inner], b.data, in, right->leading,
                      b.batchStrides[inner], &beta, c.data, out, *c.leadingDimension(),
                      c.batchStrides[inner], batchSizes[inner], compute, CUBLAS_GEMM_DEFAULT);
  }

  const BlasQueue &queue;
  const abi::Product &product;
  const int64_t *batchSizes;
  /// The largest batch dimension.
  int64_t inner;
};

} // namespace

absl::Status enqueueProduct(const BlasQueue &queue, const abi::Product &product,
                            const abi::Buffer *buffers, EpilogueKernel finish) {
  if (product.lhs != product.rhs || !dataTypeOf(product.lhs) || !dataTypeOf(product.result) ||
      (product.hasEpilogue() && (product.batchDimensions > 0 || product.accumulates)))
    return absl::InternalError("the program asks for a product that cuBLAS does not have");
  const int64_t *sizes = buffers[2].sizes;
  if (std::count(sizes, sizes + product.batchDimensions + 2, 0) > 0)
    return absl::OkStatus();

  Matrix lhs(buffers[0], product.lhs, product.batchDimensions);
  Matrix rhs(buffers[1], product.rhs, product.batchDimensions);
  Matrix result(buffers[2], product.result, product.batchDimensions);
  BatchedGemm gemm(queue, product, sizes);
  // A row-major result is the column-major product of the transposes, swapped.
  if (product.hasEpilogue())
    return gemm.runWithEpilogue(rhs.transposed(), lhs.transposed(), result.transposed(),
                                product.hasBias ? buffers[3].data : nullptr,
                                product.hasAddend ? buffers[product.hasBias ? 4 : 3].data : nullptr,
                                finish);
  if (result.transposed().leadingDimension())
    return gemm.run(rhs.transposed(), lhs.transposed(), result.transposed());
  if (result.leadingDimension())
    return gemm.run(lhs, rhs, result);
  return absl::InternalError("cuBLAS cannot write a matrix that has no stride of 1");
}

} // namespace strew::cuda
