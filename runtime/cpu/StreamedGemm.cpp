#include "runtime/cpu/StreamedGemm.h"

#include "runtime/collectives/Vectorized.h"
#include "runtime/cpu/Packing.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <type_traits>

namespace strew::runtime::cpu {
namespace {

/// With more, packing pays for itself.
constexpr int64_t kMostRows = 16;
constexpr int64_t kAheadBytes = 8 << 10;
/// A band is the part of a row-major rhs that is read while each sum is loaded and stored once.
constexpr int64_t kBandRows = 16;
constexpr int64_t kMostBandColumns = 4096;

constexpr int64_t kWidth = kPanelWidth<float>;
constexpr int64_t kLaneCount = kLanes<float>;
/// The depth of the lhs that is converted at a time.
constexpr int64_t kSlabDepth = 2048;
/// With a line more, a slab's rows fall in different cache sets.
constexpr int64_t kSlabStride = kSlabDepth + kWidth;

using Lanes [[gnu::vector_size(32)]] = float;

struct Bfloat16 {
  uint16_t bits;
};

template <typename Element>
[[gnu::always_inline]] inline void load(const Element *elements, Lanes &lanes) {
  if constexpr (std::is_same_v<Element, Bfloat16>) {
    using Narrow [[gnu::vector_size(16)]] = uint16_t;
    using Wide [[gnu::vector_size(32)]] = uint32_t;
    Narrow narrow;
    std::memcpy(&narrow, elements, sizeof narrow);
    lanes = __builtin_bit_cast(Lanes, __builtin_convertvector(narrow, Wide) << 16);
  } else {
    using Stored [[gnu::vector_size(kLaneCount * sizeof(Element))]] = Element;
    Stored stored;
    std::memcpy(&stored, elements, sizeof stored);
    lanes = __builtin_convertvector(stored, Lanes);
  }
}

/// Rows of a matrix whose elements are consecutive.
template <typename Element>
struct Rows {
  Element *first;
  int64_t stride;

  Element *at(int64_t row, int64_t column) const { return first + row * stride + column; }
  Rows from(int64_t row, int64_t column) const { return {at(row, column), stride}; }
};

/// Goes through rows in the order of their addresses, which memory serves fastest. It may leave
/// the matrix, so it counts with integers.
class Fetcher {
public:
  template <typename Element>
  Fetcher(Rows<const Element> rows, int64_t length)
      : row(reinterpret_cast<uintptr_t>(rows.first)), stride(rows.stride * sizeof(Element)),
        rowBytes(length * sizeof(Element)) {}

  /// Gives where the next `bytes` start. Past a row's end they are only a guess.
  uintptr_t take(uintptr_t bytes) {
    const uintptr_t start = row + offset;
    for (offset += bytes; offset >= rowBytes; offset -= rowBytes)
      row += stride;
    return start;
  }

private:
  uintptr_t row;
  uintptr_t stride;
  uintptr_t rowBytes;
  uintptr_t offset = 0;
};

[[gnu::always_inline]] inline void prefetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void *>(address), /*rw=*/0, /*locality=*/2);
}

/// Adds multiples of `depth` rows of the rhs to `Count` rows of sums, `kWidth` wide. Each step
/// fetches `pace` bytes more from `next` on.
template <int64_t Count, typename Element>
[[gnu::always_inline]] inline void addRows(const float *slab, Rows<const Element> rhs,
                                           int64_t depth, Rows<float> sums, uintptr_t next,
                                           uintptr_t pace) {
  Lanes totals[2 * Count];
#pragma unroll
  for (int64_t index = 0; index < 2 * Count; ++index)
    load(sums.at(index / 2, index % 2 * kLaneCount), totals[index]);
#pragma nounroll
  for (int64_t step = 0; step < depth; ++step, next += pace) {
    Lanes factors[2];
    load(rhs.at(step, 0), factors[0]);
    load(rhs.at(step, kLaneCount), factors[1]);
    prefetch(next);
#pragma unroll
    for (int64_t index = 0; index < 2 * Count; ++index)
      totals[index] += slab[index / 2 * kSlabStride + step] * factors[index % 2];
  }
#pragma unroll
  for (int64_t index = 0; index < 2 * Count; ++index)
    std::memcpy(sums.at(index / 2, index % 2 * kLaneCount), totals + index, sizeof(Lanes));
}

constexpr int64_t kDotRows = 3;
constexpr int64_t kDotColumns = 4;

/// Adds the dot products of `Count` rows of the lhs with `kDotColumns` columns of the rhs.
template <int64_t Count, typename Element>
[[gnu::always_inline]] inline void addDots(const float *slab, Rows<const Element> columns,
                                           int64_t depth, Rows<float> sums, uintptr_t next,
                                           uintptr_t pace) {
  Lanes totals[Count][kDotColumns] = {};
#pragma nounroll
  for (int64_t step = 0; step < depth; step += kLaneCount, next += pace) {
    prefetch(next);
    prefetch(next + pace / 2);
    Lanes factors[Count];
#pragma unroll
    for (int64_t row = 0; row < Count; ++row)
      load(slab + row * kSlabStride + step, factors[row]);
#pragma unroll
    for (int64_t column = 0; column < kDotColumns; ++column) {
      // Loads that the compiler moved earlier would push a sum out of its register.
      std::atomic_signal_fence(std::memory_order_seq_cst);
      Lanes lanes;
      load(columns.at(column, step), lanes);
#pragma unroll
      for (int64_t row = 0; row < Count; ++row)
        totals[row][column] += factors[row] * lanes;
    }
  }
  auto addPairs = [](Lanes &a, const Lanes &b) __attribute__((always_inline)) {
    a = __builtin_shufflevector(a, b, 0, 2, 8, 10, 4, 6, 12, 14) +
        __builtin_shufflevector(a, b, 1, 3, 9, 11, 5, 7, 13, 15);
  };
#pragma unroll
  for (int64_t row = 0; row < Count; ++row) {
    auto &[a, b, c, d] = totals[row];
    addPairs(a, b);
    addPairs(c, d);
    addPairs(a, c);
#pragma unroll
    for (int64_t column = 0; column < kDotColumns; ++column)
      *sums.at(row, column) += a[column] + a[column + kDotColumns];
  }
}

/// Takes a band of the rhs's rows at a time, while it fetches the next.
template <typename Element>
void addRowMajor(const Gemm &gemm, const float *slab, Rows<float> sums) {
  const Rows<const Element> rhs{reinterpret_cast<const Element *>(gemm.rhs.data),
                                gemm.rhs.rowStride};
  const int64_t groups = countOf(gemm.m, kStripRows);
  const int64_t group = countOf(gemm.m, groups);
  const int64_t pace = countOf(kWidth * sizeof(Element), groups);
  const int64_t block = evenPart(gemm.n, kMostBandColumns, kWidth);
  for (int64_t left = 0; left < gemm.n; left += block) {
    const int64_t right = std::min(gemm.n, left + block);
    vectorized([=, m = gemm.m, k = gemm.k]() __attribute__((always_inline)) {
      Fetcher fetcher(rhs.from(0, left), right - left);
      fetcher.take(std::max<int64_t>(kAheadBytes, kBandRows * (right - left) * sizeof(Element)));
      for (int64_t top = 0; top < k; top += kBandRows)
        for (int64_t column = left; column < right; column += kWidth)
          for (int64_t row = 0; row < m; row += group)
            withCount<kStripRows>(
                std::min(group, m - row), [&](auto count) __attribute__((always_inline)) {
                  addRows<count>(slab + row * kSlabStride + top, rhs.from(top, column),
                                 std::min(kBandRows, k - top), sums.from(row, column),
                                 fetcher.take(kBandRows * pace), pace);
                });
    });
  }
}

template <typename Element>
void addColumnMajor(const Gemm &gemm, const float *slab, Rows<float> sums) {
  const Rows<const Element> columns{reinterpret_cast<const Element *>(gemm.rhs.data),
                                    gemm.rhs.columnStride};
  const int64_t steps = gemm.k / kLaneCount;
  const int64_t pace =
      countOf(kDotColumns * kLaneCount * sizeof(Element), countOf(gemm.m, kDotRows));
  vectorized([=, m = gemm.m, n = gemm.n, k = gemm.k]() __attribute__((always_inline)) {
    Fetcher fetcher(columns, k);
    fetcher.take(std::max<int64_t>(kAheadBytes, kDotColumns * k * sizeof(Element)));
    for (int64_t column = 0; column < n; column += kDotColumns) {
      uintptr_t next = fetcher.take(kDotColumns * k * sizeof(Element));
      for (int64_t row = 0; row < m; row += kDotRows, next += steps * pace)
        withCount<kDotRows>(m - row, [&](auto count) __attribute__((always_inline)) {
          addDots<count>(slab + row * kSlabStride, columns.from(column, 0), steps * kLaneCount,
                         sums.from(row, column), next, pace);
        });
    }
  });
  // The depth that does not fill a register.
  float numbers[kWidth];
  for (int64_t column = 0; column < gemm.n; column += kWidth) {
    for (int64_t step = steps * kLaneCount; step < gemm.k; ++step) {
      loadRow(gemm.rhs.type, gemm.rhs.at(step, column), kWidth, numbers);
      for (int64_t row = 0; row < gemm.m; ++row)
        for (int64_t index = 0; index < kWidth; ++index)
          *sums.at(row, column + index) += slab[row * kSlabStride + step] * numbers[index];
    }
  }
}

template <typename Element>
void addSlab(const Gemm &gemm, const float *slab, Rows<float> sums) {
  (gemm.rhs.columnStride == 1 ? addRowMajor<Element> : addColumnMajor<Element>)(gemm, slab, sums);
}

} // namespace

int64_t streamedColumns(const Gemm &gemm) {
  // Below this, adding up a register's lanes costs too much of a dot product.
  constexpr int64_t kLeastDotDepth = 64;
  const bool isReadInOrder =
      gemm.rhs.columnStride == 1 || (gemm.rhs.rowStride == 1 && gemm.k >= kLeastDotDepth);
  return gemm.m <= kMostRows && isReadInOrder && gemm.rhs.type != abi::kF64
             ? gemm.n / kWidth * kWidth
             : 0;
}

int64_t streamingRoom(const Gemm &gemm) { return gemm.m * kSlabStride; }

void addStreamed(const Gemm &gemm, float *sums, int64_t sumsStride, float *room) {
  const auto add = gemm.rhs.type == abi::kF32    ? addSlab<float>
                   : gemm.rhs.type == abi::kBF16 ? addSlab<Bfloat16>
                                                 : addSlab<_Float16>;
  for (int64_t start = 0; start < gemm.k; start += kSlabDepth) {
    Gemm part = gemm;
    part.k = std::min(kSlabDepth, gemm.k - start);
    part.rhs = gemm.rhs.from(start, 0);
    for (int64_t row = 0; row < gemm.m; ++row)
      loadRow(gemm.lhs.type, gemm.lhs.at(row, start), part.k, room + row * kSlabStride);
    add(part, room, {sums, sumsStride});
  }
}

} // namespace strew::runtime::cpu
