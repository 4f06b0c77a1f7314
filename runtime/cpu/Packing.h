// Copies parts of a product's operands into the order in which its innermost loop reads them, as
// `Number`s and padded with zeros.

#ifndef STREW_RUNTIME_CPU_PACKING_H
#define STREW_RUNTIME_CPU_PACKING_H

#include "runtime/collectives/Vectorized.h"
#include "runtime/cpu/Gemm.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>

namespace strew::runtime::cpu {

inline constexpr int64_t kLineBytes = 64;
/// With a panel one cache line wide, these rows' sums take 12 of AVX2's 16 registers.
inline constexpr int64_t kStripRows = 6;
inline constexpr int64_t kMostDepth = 256;
inline constexpr int64_t kMostBlockColumns = 256;

template <typename Number>
constexpr int64_t kPanelWidth = kLineBytes / sizeof(Number);
/// The numbers in a register. Packed depths are multiples of it.
template <typename Number>
constexpr int64_t kLanes = kPanelWidth<Number> / 2;

inline int64_t countOf(int64_t size, int64_t part) { return (size + part - 1) / part; }
inline int64_t roundUp(int64_t size, int64_t part) { return countOf(size, part) * part; }

/// Calls `visit` with `count`, or `Most` if that is less, as a constant.
template <int64_t Most>
[[gnu::always_inline]] inline void withCount(int64_t count, auto visit) {
  if constexpr (Most > 1)
    if (count < Most)
      return withCount<Most - 1>(count, visit);
  visit(std::integral_constant<int64_t, Most>());
}

/// The least multiple of `unit` that cuts `size` into as few parts as `most` does.
inline int64_t evenPart(int64_t size, int64_t most, int64_t unit) {
  return roundUp(countOf(size, countOf(size, most)), unit);
}

/// `padded` numbers, of which the first `count` are the row's: where they lie, or else in `room`.
template <typename Number>
[[gnu::always_inline]] inline const Number *numbersOf(const Matrix &matrix, Row row, int64_t count,
                                                      int64_t padded, Number *room) {
  if (row.stride == 1 && count == padded && matrix.type.bytes() == sizeof(Number))
    return reinterpret_cast<const Number *>(row.data);
  if (count > 0)
    loadRow(matrix.type, row, count, room);
  std::fill(room + std::max<int64_t>(count, 0), room + padded, Number{});
  return room;
}

inline void prefetchBytes(const std::byte *data, int64_t count) {
  const auto start = reinterpret_cast<uintptr_t>(data);
  for (uintptr_t line = start / kLineBytes * kLineBytes; line < start + count; line += kLineBytes)
    __builtin_prefetch(reinterpret_cast<const void *>(line));
}

inline void prefetchRow(const Matrix &matrix, int64_t row, int64_t left, int64_t count) {
  if (matrix.columnStride == 1)
    prefetchBytes(matrix.at(row, left).data, count * matrix.type.bytes());
}

/// In a strip, the rows take turns to give a register's worth. `room` holds `kMostDepth` numbers.
template <typename Number>
void packStrip(const Matrix &lhs, int64_t rows, int64_t depth, Number *strip, Number *room) {
  constexpr int64_t lanes = kLanes<Number>;
  const int64_t padded = roundUp(depth, lanes);
  vectorized([=] {
    for (int64_t row = 0; row < roundUp(rows, 2); ++row) {
      const Number *numbers = row < rows ? numbersOf(lhs, lhs.at(row, 0), depth, padded, room)
                                         : numbersOf(lhs, {}, 0, padded, room);
      for (int64_t step = 0; step < padded; step += lanes)
        std::memcpy(strip + step * kStripRows + row * lanes, numbers + step, kLineBytes / 2);
    }
  });
}

/// Turns a square of `kLanes` columns into as many rows of a panel.
template <typename Number>
[[gnu::always_inline]] inline void transposeSquare(const Number *const *columns, int64_t step,
                                                   Number *rows) {
  constexpr int64_t lanes = kLanes<Number>;
  if constexpr (std::is_same_v<Number, float>) {
    using Vector [[gnu::vector_size(32)]] = float;
    Vector a[lanes];
    Vector b[lanes];
#pragma unroll
    for (int index = 0; index < lanes; ++index)
      std::memcpy(a + index, columns[index] + step, sizeof(Vector));
    auto interleave = [](const Vector *from, Vector *to) __attribute__((always_inline)) {
#pragma unroll
      for (int index = 0; index < lanes; index += 2) {
        const Vector *pair = from + index / 4 * 4 + index % 4 / 2;
        to[index] = __builtin_shufflevector(pair[0], pair[2], 0, 8, 1, 9, 4, 12, 5, 13);
        to[index + 1] = __builtin_shufflevector(pair[0], pair[2], 2, 10, 3, 11, 6, 14, 7, 15);
      }
    };
    // Twice transposes each quarter.
    interleave(a, b);
    interleave(b, a);
#pragma unroll
    for (int index = 0; index < lanes / 2; ++index) {
      b[index] = __builtin_shufflevector(a[index], a[index + 4], 0, 1, 2, 3, 8, 9, 10, 11);
      b[index + 4] = __builtin_shufflevector(a[index], a[index + 4], 4, 5, 6, 7, 12, 13, 14, 15);
    }
#pragma unroll
    for (int index = 0; index < lanes; ++index)
      std::memcpy(rows + index * kPanelWidth<Number>, b + index, sizeof(Vector));
  } else {
    for (int64_t row = 0; row < lanes; ++row)
      for (int64_t column = 0; column < lanes; ++column)
        rows[row * kPanelWidth<Number> + column] = columns[column][step + row];
  }
}

/// A block of the rhs on its way into panels, each of which has a cache line for each row. It goes
/// in pieces, so that the waits for memory can hide behind arithmetic.
template <typename Number>
class BlockPacker {
public:
  /// `room` holds `kMostBlockColumns` numbers.
  BlockPacker(const Matrix &block, int64_t depth, int64_t columns, Number *panels, Number *room)
      : block(block), depth(depth), columns(columns), paddedDepth(roundUp(depth, kLanes<Number>)),
        paddedColumns(roundUp(columns, kWidth)), runs(countOf(depth, kRun)),
        isColumnMajor(block.rowStride == 1 && depth > 1), panels(panels), room(room) {}

  /// A piece is a row or, of a column-major block, a short run of a few columns.
  int64_t pieceCount() const {
    return isColumnMajor ? paddedColumns / kLanes<Number> * runs : paddedDepth;
  }

  void prefetch(int64_t begin, int64_t end) const {
    for (int64_t piece = begin; piece < end; ++piece) {
      if (isColumnMajor) {
        const int64_t left = piece / runs * kLanes<Number>;
        for (int64_t column = left; column < std::min(columns, left + kLanes<Number>); ++column)
          prefetchBytes(block.at(piece % runs * kRun, column).data, kRun * block.type.bytes());
      } else if (piece < depth) {
        prefetchRow(block, piece, 0, columns);
      }
    }
  }

  void pack(int64_t begin, int64_t end) const {
    if (begin == end)
      return;
    vectorized([=, this] {
      for (int64_t piece = begin; piece < end; ++piece) {
        if (isColumnMajor)
          packRun(piece % runs * kRun, piece / runs * kLanes<Number>);
        else
          packRow(piece);
      }
    });
  }

private:
  static constexpr int64_t kWidth = kPanelWidth<Number>;
  static constexpr int64_t kRun = 32;
  static_assert(kRun * kLanes<Number> <= kMostBlockColumns);

  [[gnu::always_inline]] void packRow(int64_t step) const {
    const Number *numbers = step < depth
                                ? numbersOf(block, block.at(step, 0), columns, paddedColumns, room)
                                : numbersOf(block, {}, 0, paddedColumns, room);
    Number *line = panels + step * kWidth;
    for (int64_t column = 0, end = paddedColumns, stride = paddedDepth; column < end;
         column += kWidth)
      std::memcpy(line + column * stride, numbers + column, kLineBytes);
  }

  [[gnu::always_inline]] void packRun(int64_t top, int64_t left) const {
    const int64_t padded = std::min(kRun, paddedDepth - top);
    const Number *sources[kLanes<Number>];
    for (int64_t index = 0; index < kLanes<Number>; ++index) {
      Number *own = room + index * kRun;
      sources[index] = left + index < columns ? numbersOf(block, {block.at(top, left + index).data},
                                                          std::min(kRun, depth - top), padded, own)
                                              : numbersOf(block, {}, 0, padded, own);
    }
    Number *corner = panels + left / kWidth * kWidth * paddedDepth + top * kWidth + left % kWidth;
    for (int64_t step = 0; step < padded; step += kLanes<Number>)
      transposeSquare(sources, step, corner + step * kWidth);
  }

  Matrix block;
  int64_t depth;
  int64_t columns;
  int64_t paddedDepth;
  int64_t paddedColumns;
  int64_t runs;
  bool isColumnMajor;
  Number *panels;
  Number *room;
};

} // namespace strew::runtime::cpu

#endif // STREW_RUNTIME_CPU_PACKING_H
