#include "runtime/cpu/Zeros.h"

#include "runtime/collectives/Vectorized.h"

#include <algorithm>
#include <cstring>

namespace strew::runtime::cpu {
namespace {

/// With fewer rows, looking costs about as much as multiplying.
constexpr int64_t kFewestRows = 8;
constexpr int64_t kChunk = 32;

template <typename Bits>
Bits bitsAt(const std::byte *data, int64_t index) {
  Bits bits;
  std::memcpy(&bits, data + index * sizeof bits, sizeof bits);
  return bits;
}

/// Looks at a chunk at a time from the right, and always keeps the first.
template <typename Bits>
int64_t usedColumns(const Matrix &matrix, int64_t rows, int64_t columns) {
  auto isZero = [](const std::byte *row, int64_t end) {
    Bits any = 0;
    for (int64_t column = end - kChunk; column < end; ++column)
      any |= bitsAt<Bits>(row, column);
    return any == 0;
  };
  int64_t used = kChunk;
  // Under a causal mask, the last row is the longest.
  for (int64_t row = rows; row-- > 0 && used < columns;) {
    int64_t end = columns;
    while (end > used && isZero(matrix.at(row, 0).data, end))
      end -= kChunk;
    used = std::max(used, end);
  }
  return std::min(used, columns);
}

template <typename Bits>
bool isFinite(const Matrix &matrix, int64_t lines, int64_t length, Bits exponent) {
  Bits most = 0;
  for (int64_t line = 0; line < lines; ++line) {
    const std::byte *data = matrix.at(line, 0).data;
    for (int64_t index = 0; index < length; ++index)
      most = std::max<Bits>(most, bitsAt<Bits>(data, index) & exponent);
  }
  return most != exponent;
}

template <typename Bits>
int64_t trim(const Gemm &gemm, Bits exponent) {
  int64_t depth = gemm.k;
  vectorized([&] {
    const int64_t used = usedColumns<Bits>(gemm.lhs, gemm.m, gemm.k);
    if (used == gemm.k)
      return;
    const Matrix rest = gemm.rhs.from(used, 0);
    const Matrix transposed{rest.type, rest.data, rest.columnStride, rest.rowStride};
    if (rest.columnStride == 1 ? isFinite(rest, gemm.k - used, gemm.n, exponent)
                               : isFinite(transposed, gemm.n, gemm.k - used, exponent))
      depth = used;
  });
  return depth;
}

} // namespace

int64_t depthWithoutZeros(const Gemm &gemm) {
  if (gemm.m < kFewestRows || gemm.lhs.columnStride != 1 ||
      (gemm.rhs.columnStride != 1 && gemm.rhs.rowStride != 1))
    return gemm.k;
  if (gemm.lhs.type == abi::kF32)
    return trim<uint32_t>(gemm, 0x7f800000);
  if (gemm.lhs.type == abi::kBF16)
    return trim<uint16_t>(gemm, 0x7f80);
  return gemm.lhs.type == abi::kF16 ? trim<uint16_t>(gemm, 0x7c00) : gemm.k;
}

} // namespace strew::runtime::cpu
