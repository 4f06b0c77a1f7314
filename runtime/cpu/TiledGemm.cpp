// The usual blocking. A block of the rhs is packed into narrow panels that stay in the second-level
// cache; a few rows of the lhs at a time pass over them, with their sums in registers.

#include "runtime/cpu/TiledGemm.h"

#include "runtime/Vectorized.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <type_traits>

namespace strew::runtime::cpu {
namespace {

constexpr int64_t kLineBytes = 64;
/// With a panel one cache line wide, these rows' sums take 12 of AVX2's 16 registers.
constexpr int64_t kStripRows = 6;
constexpr int64_t kTileRows = 86 * kStripRows;
constexpr int64_t kTileColumns = 256;
constexpr int64_t kDepth = 256;

template <typename Number>
constexpr int64_t kPanelWidth = kLineBytes / sizeof(Number);
/// Padded, so that the rows of a strip fall in different cache sets.
template <typename Number>
constexpr int64_t kStripStride = kDepth + kPanelWidth<Number>;

int64_t countOf(int64_t size, int64_t part) { return (size + part - 1) / part; }

/// The unit of the innermost loop's arithmetic.
template <typename Number>
struct Register {
  using Type = Number;
};
template <>
struct Register<float> {
  using Type [[gnu::vector_size(32)]] = float;
};
template <>
struct Register<double> {
  using Type [[gnu::vector_size(32)]] = double;
};

/// Whether the matrix's rows are arrays of `Number`.
template <typename Number>
bool isPlain(const Matrix &matrix, int64_t columns) {
  return (matrix.columnStride == 1 || columns == 1) && matrix.type.bits == 8 * sizeof(Number) &&
         matrix.type.isInteger() == std::is_integral_v<Number> &&
         matrix.type.isReal() == std::is_floating_point_v<Number>;
}

/// Multiplies `Rows` rows of a strip by a panel.
template <int64_t Rows, typename Number>
void multiplyPanel(const Number *strip, const Number *panel, int64_t depth, Number *sums,
                   int64_t stride, bool adds) {
  using Lanes = Register<Number>::Type;
  constexpr int64_t registers = kLineBytes / sizeof(Lanes);
  constexpr int64_t lanes = kPanelWidth<Number> / registers;
  vectorized([=] {
    Lanes totals[Rows * registers];
#pragma unroll
    for (int64_t index = 0; index < Rows * registers; ++index) {
      totals[index] = Lanes{};
      __builtin_prefetch(sums + index / registers * stride + index % registers * lanes);
    }
    const auto *factors = reinterpret_cast<const Lanes *>(panel);
#pragma unroll 4
    for (int64_t step = 0; step < depth; ++step, factors += registers) {
#pragma unroll
      for (int64_t index = 0; index < Rows * registers; ++index) {
        const Number factor = strip[index / registers * kStripStride<Number> + step];
        if constexpr (std::is_floating_point_v<Number>)
          totals[index] += factor * factors[index % registers];
        else
          totals[index] = plus(totals[index], times(factor, factors[index % registers]));
      }
    }
#pragma unroll
    for (int64_t index = 0; index < Rows * registers; ++index) {
      Number *at = sums + index / registers * stride + index % registers * lanes;
      Lanes total{};
      if (adds)
        std::memcpy(&total, at, sizeof total);
      if constexpr (std::is_integral_v<Number>)
        total = plus(total, totals[index]);
      else
        total += totals[index];
      std::memcpy(at, &total, sizeof total);
    }
  });
}

/// The same for the first `rows` and `columns` of the sums.
template <int64_t Rows, typename Number>
void multiplyPart(const Number *strip, const Number *panel, int64_t depth, Number *sums,
                  int64_t stride, bool adds, int64_t rows, int64_t columns) {
  constexpr int64_t width = kPanelWidth<Number>;
  if (rows == Rows && columns == width)
    return multiplyPanel<Rows>(strip, panel, depth, sums, stride, adds);
  Number whole[Rows * width];
  multiplyPanel<Rows>(strip, panel, depth, whole, width, /*adds=*/false);
  for (int64_t row = 0; row < rows; ++row, sums += stride)
    for (int64_t column = 0; column < columns; ++column)
      sums[column] = plus(adds ? sums[column] : Number{}, whole[row * width + column]);
}

/// Rows of a matrix that will be needed soon.
class Upcoming {
public:
  Upcoming(const Matrix &matrix, int64_t top, int64_t left, int64_t rows)
      : rows(matrix.columnStride == 1 ? rows : 0), elementBytes(matrix.type.bytes()),
        rowBytes(matrix.rowStride * elementBytes),
        start(reinterpret_cast<uintptr_t>(matrix.data) + top * rowBytes + left * elementBytes) {}

  void prefetch(int64_t column) const {
    constexpr int kRead = 0;
    constexpr int kSecondLevel = 2;
    uintptr_t address = start + column * elementBytes;
    for (int64_t row = 0; row < rows; ++row, address += rowBytes)
      __builtin_prefetch(reinterpret_cast<const void *>(address), kRead, kSecondLevel);
  }

private:
  int64_t rows;
  int64_t elementBytes;
  int64_t rowBytes;
  uintptr_t start;
};

/// One tile of a result, with its sums in `Number`.
template <typename Number>
class Tile {
public:
  Tile(const Gemm &gemm, int64_t top, int64_t left, std::vector<std::byte> &scratch)
      : gemm(gemm), top(top), left(left), rows(std::min(kTileRows, gemm.m - top)),
        columns(std::min(kTileColumns, gemm.n - left)),
        isInPlace(isPlain<Number>(gemm.result, columns) && !gemm.product->hasBias && gemm.k > 0) {
    const int64_t panelsSize = countOf(columns, kWidth) * kWidth * std::min(kDepth, gemm.k);
    const int64_t stripSize = kStripRows * kStripStride<Number>;
    const size_t bytes =
        (panelsSize + stripSize + (isInPlace ? 0 : rows * columns)) * sizeof(Number);
    scratch.resize(std::max(scratch.size(), bytes + kLineBytes));
    void *room = scratch.data();
    size_t space = scratch.size();
    panels = static_cast<Number *>(std::align(kLineBytes, bytes, room, space));
    strip = panels + panelsSize;
    sums =
        isInPlace ? reinterpret_cast<Number *>(gemm.result.at(top, left).data) : strip + stripSize;
    sumsStride = isInPlace ? gemm.result.rowStride : columns;
  }

  void compute() {
    if (gemm.k == 0)
      std::fill_n(sums, rows * columns, Number{});
    for (int64_t start = 0; start < gemm.k; start += kDepth) {
      pack(start);
      for (int64_t row = 0; row < rows; row += kStripRows)
        multiplyStrip(row, start);
    }
    for (int64_t row = 0; row < rows && !isInPlace; ++row)
      finish(row);
  }

private:
  static constexpr int64_t kWidth = kPanelWidth<Number>;
  static_assert(std::max(kTileColumns, kDepth) <= kStripRows * kStripStride<Number>);

  int64_t depthAt(int64_t start) const { return std::min(kDepth, gemm.k - start); }

  /// Reads the rhs along whichever dimension is contiguous, with the strip as its room.
  void pack(int64_t start) {
    const Matrix &rhs = gemm.rhs;
    const int64_t depth = depthAt(start);
    const int64_t whole = columns / kWidth * kWidth;
    if (whole < columns)
      std::fill_n(panels + whole * depth, kWidth * depth, Number{});
    if (rhs.rowStride == 1 && depth > 1) {
      for (int64_t column = 0; column < columns; ++column) {
        loadRow(rhs.type, {rhs.at(start, left + column).data}, depth, strip);
        Number *lane = panels + column / kWidth * kWidth * depth + column % kWidth;
        for (int64_t step = 0; step < depth; ++step)
          lane[step * kWidth] = strip[step];
      }
      return;
    }
    const bool needsLoading = !isPlain<Number>(rhs, columns);
    for (int64_t step = 0; step < depth; ++step) {
      const Row row = rhs.at(start + step, left);
      if (needsLoading)
        loadRow(rhs.type, row, columns, strip);
      const Number *numbers = needsLoading ? strip : reinterpret_cast<Number *>(row.data);
      for (int64_t column = 0; column < whole; column += kWidth)
        std::memcpy(panels + column * depth + step * kWidth, numbers + column, kLineBytes);
      std::copy(numbers + whole, numbers + columns, panels + whole * depth + step * kWidth);
    }
  }

  void multiplyStrip(int64_t row, int64_t start) {
    constexpr int64_t kFewRows = 2;
    constexpr int64_t kRows = std::is_floating_point_v<Number> ? kStripRows : kFewRows;
    const int64_t depth = depthAt(start);
    const int64_t count = std::min(kStripRows, rows - row);
    for (int64_t index = 0; index < count; ++index)
      loadRow(gemm.lhs.type, gemm.lhs.at(top + row + index, start), depth,
              strip + index * kStripStride<Number>);
    if (count % kFewRows != 0)
      std::fill_n(strip + count * kStripStride<Number>, depth, Number{});

    // The next strip, and this strip's share of the next block, arrive while the arithmetic runs.
    const Upcoming nextStrip(gemm.lhs, top + row + kStripRows, start, kStripRows);
    const bool isLast = start + kDepth >= gemm.k;
    const Upcoming nextBlock(gemm.rhs, (isLast ? 0 : start + kDepth) + row / 2,
                             left + (isLast ? kTileColumns : 0), kStripRows / 2);
    const bool adds = start > 0 || (isInPlace && gemm.product->accumulates);
    for (int64_t column = 0; column < columns; column += kWidth) {
      nextStrip.prefetch(column);
      nextBlock.prefetch(column);
      const Number *panel = panels + column * depth;
      Number *corner = sums + row * sumsStride + column;
      const int64_t width = std::min(kWidth, columns - column);
      if (count == kRows) {
        multiplyPart<kRows>(strip, panel, depth, corner, sumsStride, adds, kRows, width);
        continue;
      }
      for (int64_t done = 0; done < count; done += kFewRows)
        multiplyPart<kFewRows>(strip + done * kStripStride<Number>, panel, depth,
                               corner + done * sumsStride, sumsStride, adds,
                               std::min(kFewRows, count - done), width);
    }
  }

  void finish(int64_t row) {
    Number *numbers = sums + row * sumsStride;
    auto add = [&](const Matrix &matrix) {
      loadRow(matrix.type, matrix.at(top + row, left), columns, strip);
      std::transform(numbers, numbers + columns, strip, numbers, plus<Number>);
    };
    if (gemm.product->hasBias)
      add(gemm.bias);
    if (gemm.product->accumulates)
      add(gemm.result);
    storeRow(gemm.result.type, numbers, columns, gemm.result.at(top + row, left));
  }

  const Gemm gemm;
  const int64_t top;
  const int64_t left;
  const int64_t rows;
  const int64_t columns;
  /// Whether the sums are kept in the result itself.
  const bool isInPlace;
  Number *panels;
  Number *strip;
  Number *sums;
  int64_t sumsStride;
};

} // namespace

int64_t TiledGemm::tileCount(const Gemm &gemm) {
  return countOf(gemm.m, kTileRows) * countOf(gemm.n, kTileColumns);
}

void TiledGemm::run(const Gemm &gemm, int64_t begin, int64_t end) {
  const int64_t across = countOf(gemm.n, kTileColumns);
  withNumberFor(gemm.result.type, [&]<typename Number>(Number) {
    for (int64_t tile = begin; tile < end; ++tile)
      Tile<Number>(gemm, tile / across * kTileRows, tile % across * kTileColumns, scratch)
          .compute();
  });
}

} // namespace strew::runtime::cpu
