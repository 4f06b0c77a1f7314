#ifndef STREW_RUNTIME_CPU_GEMM_H
#define STREW_RUNTIME_CPU_GEMM_H

#include "runtime/collectives/Elements.h"
#include "runtime/descriptor/Descriptor.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace strew::runtime::cpu {

struct Matrix {
  abi::ElementType type;
  std::byte *data = nullptr;
  int64_t rowStride = 0;
  int64_t columnStride = 0;

  /// Along a row, from this element on.
  Row at(int64_t row, int64_t column) const {
    return {data + (row * rowStride + column * columnStride) * type.bytes(), columnStride};
  }

  /// The part that starts at this element. An empty matrix may have no data.
  Matrix from(int64_t row, int64_t column) const {
    return {type, data ? at(row, column).data : nullptr, rowStride, columnStride};
  }

  bool operator==(const Matrix &) const = default;
};

/// As in `abi::Product`. An operand that it lacks has no data.
struct Epilogue {
  Matrix bias;
  Matrix addend;
  abi::Activation activation = abi::Activation::None;
  Matrix factor;
};

/// One product of a batch, of the real types that `abi::Product` allows.
struct Gemm {
  bool accumulates = false;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  Matrix lhs;
  Matrix rhs;
  Matrix result;
  /// Only `DirectGemm` and `EpiloguePass` heed it.
  Epilogue epilogue;

  /// The product that gives at most this many rows and columns of the result, from a corner on.
  Gemm part(int64_t top, int64_t left, int64_t rows, int64_t columns) const {
    return {accumulates,      std::min(rows, m - top), std::min(columns, n - left), k,
            lhs.from(top, 0), rhs.from(0, left),       result.from(top, left)};
  }
};

} // namespace strew::runtime::cpu

#endif // STREW_RUNTIME_CPU_GEMM_H
