// A slab of the lhs is packed into strips, which stream past one narrow panel of the rhs at a time,
// with their sums in registers. Between strips, the next panels are fetched and packed.

#include "runtime/cpu/TiledGemm.h"

#include "runtime/collectives/Vectorized.h"
#include "runtime/cpu/Packing.h"
#include "runtime/cpu/StreamedGemm.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>

namespace strew::runtime::cpu {
namespace {

constexpr int64_t kMostTileRows = 86 * kStripRows;
/// A whole number of panels of any type.
constexpr int64_t kBlockColumns = 64;
/// Where the sums need memory of their own.
constexpr int64_t kMostSums = 512 * kMostTileRows;

/// Where the product of a strip and a panel goes.
template <typename Number>
struct Sums {
  Number *corner;
  int64_t stride;
  bool adds;
};

/// Multiplies `Rows` rows of a strip by a panel.
template <int64_t Rows, typename Number>
[[gnu::always_inline]] inline void multiplyInRegisters(const Number *strip, const Number *panel,
                                                       int64_t depth, Number *sums, int64_t stride,
                                                       bool adds) {
  using Lanes [[gnu::vector_size(32)]] = Number;
  constexpr int64_t registers = kLineBytes / sizeof(Lanes);
  constexpr int64_t lanes = kPanelWidth<Number> / registers;
  auto at = [&](int64_t index) {
    return sums + index / registers * stride + index % registers * lanes;
  };
  Lanes totals[Rows * registers];
#pragma unroll
  for (int64_t index = 0; index < Rows * registers; ++index) {
    totals[index] = Lanes{};
    __builtin_prefetch(at(index));
  }
  const auto *factors = reinterpret_cast<const Lanes *>(panel);
#pragma nounroll
  for (const Number *end = strip + depth * kStripRows; strip != end;
       strip += kLanes<Number> * kStripRows) {
#pragma unroll
    for (int64_t step = 0; step < kLanes<Number>; ++step, factors += registers) {
      // Loads that the compiler moved to an earlier step would push a sum out of its register.
      std::atomic_signal_fence(std::memory_order_seq_cst);
#pragma unroll
      for (int64_t index = 0; index < Rows * registers; ++index) {
        const Number factor = strip[index / registers * kLanes<Number> + step];
        totals[index] += factor * factors[index % registers];
      }
    }
  }
  if (adds) {
#pragma unroll
    for (int64_t index = 0; index < Rows * registers; ++index) {
      Lanes before;
      std::memcpy(&before, at(index), sizeof before);
      totals[index] += before;
    }
  }
#pragma unroll
  for (int64_t index = 0; index < Rows * registers; ++index)
    std::memcpy(at(index), totals + index, sizeof(Lanes));
}

template <int64_t Rows, typename Number>
void multiplyPanel(const Number *strip, const Number *panel, int64_t depth,
                   const Sums<Number> &sums) {
  vectorized([=, corner = sums.corner, stride = sums.stride, adds = sums.adds] {
    multiplyInRegisters<Rows>(strip, panel, depth, corner, stride, adds);
  });
}

/// The same for the first `rows` and `columns` of the sums.
template <int64_t Rows, typename Number>
void multiplyPart(const Number *strip, const Number *panel, int64_t depth, const Sums<Number> &sums,
                  int64_t rows, int64_t columns) {
  constexpr int64_t width = kPanelWidth<Number>;
  if (rows == Rows && columns == width)
    return multiplyPanel<Rows>(strip, panel, depth, sums);
  Number whole[Rows * width];
  multiplyPanel<Rows>(strip, panel, depth, {whole, width, /*adds=*/false});
  for (int64_t row = 0; row < rows; ++row) {
    Number *numbers = sums.corner + row * sums.stride;
    for (int64_t column = 0; column < columns; ++column)
      numbers[column] = (sums.adds ? numbers[column] : 0) + whole[row * width + column];
  }
}

template <typename Number>
void multiplyStrip(const Number *strip, const Number *panel, int64_t depth,
                   const Sums<Number> &sums, int64_t rows, int64_t columns) {
  if (rows > 4)
    return multiplyPart<kStripRows>(strip, panel, depth, sums, rows, columns);
  if (rows > 2)
    return multiplyPart<4>(strip, panel, depth, sums, rows, columns);
  multiplyPart<2>(strip, panel, depth, sums, rows, columns);
}

/// Whether the sums can be kept in the result itself.
bool sumsInPlace(const Gemm &gemm) {
  return gemm.result.type.bits >= 32 && gemm.result.columnStride == 1 && gemm.k > 0;
}

/// A product of at most `kMostTileRows` rows, with its sums in `Number`.
template <typename Number>
class Tile {
public:
  Tile(const Gemm &gemm, std::vector<std::byte> &scratch)
      : gemm(gemm), isInPlace(sumsInPlace(gemm)), isStreamed(streamedColumns(gemm) == gemm.n),
        slabDepth(gemm.k > 0 ? evenPart(gemm.k, kMostDepth, kLanes<Number>) : 0),
        // Few rows leave the time to reading the rhs, which is faster in longer runs.
        blockColumns(gemm.m > 4 * kStripRows ? kBlockColumns : kMostBlockColumns) {
    const int64_t blockSize =
        isStreamed ? 0 : roundUp(std::min(blockColumns, gemm.n), kWidth) * slabDepth;
    const int64_t slabSize =
        isStreamed ? streamingRoom(gemm) : roundUp(gemm.m, kStripRows) * slabDepth;
    const int64_t sumsSize = isInPlace ? 0 : gemm.m * gemm.n;
    const size_t bytes = (2 * blockSize + slabSize + kRoomSize + sumsSize) * sizeof(Number);
    scratch.resize(std::max(scratch.size(), bytes + kLineBytes));
    void *start = scratch.data();
    size_t space = scratch.size();
    panels = static_cast<Number *>(std::align(kLineBytes, bytes, start, space));
    nextPanels = panels + blockSize;
    strips = nextPanels + blockSize;
    room = strips + slabSize;
    sums = isInPlace ? reinterpret_cast<Number *>(gemm.result.data) : room + kRoomSize;
    sumsStride = isInPlace ? gemm.result.rowStride : gemm.n;
  }

  void compute() {
    if (isStreamed || gemm.k == 0)
      stream();
    else
      multiplyBlocks();
    for (int64_t row = 0; row < gemm.m && !isInPlace; ++row)
      for (int64_t left = 0; left < gemm.n; left += kRoomSize)
        finish(row, left, std::min(kRoomSize, gemm.n - left));
  }

private:
  static constexpr int64_t kWidth = kPanelWidth<Number>;
  static constexpr int64_t kRoomSize = std::max(kMostDepth, kMostBlockColumns);

  BlockPacker<Number> packerAt(int64_t start, int64_t left) const {
    if (start >= gemm.k)
      return {gemm.rhs, 0, 0, nextPanels, room};
    return {gemm.rhs.from(start, left), std::min(slabDepth, gemm.k - start),
            std::min(blockColumns, gemm.n - left), nextPanels, room};
  }

  void stream() {
    for (int64_t row = 0; row < gemm.m && !(isInPlace && gemm.accumulates); ++row)
      std::fill_n(sums + row * sumsStride, gemm.n, Number{});
    if constexpr (std::is_same_v<Number, float>)
      addStreamed(gemm, sums, sumsStride, strips);
  }

  void multiplyBlocks() {
    const BlockPacker<Number> first = packerAt(0, 0);
    first.pack(0, first.pieceCount());
    for (int64_t start = 0; start < gemm.k; start += slabDepth)
      for (int64_t left = 0; left < gemm.n; left += blockColumns)
        multiplyBlock(start, left);
  }

  void multiplyBlock(int64_t start, int64_t left) {
    std::swap(panels, nextPanels);
    const int64_t depth = std::min(slabDepth, gemm.k - start);
    const int64_t padded = roundUp(depth, kLanes<Number>);
    const int64_t right = std::min(gemm.n, left + blockColumns);
    const bool adds = start > 0 || (isInPlace && gemm.accumulates);

    const BlockPacker<Number> next =
        right < gemm.n ? packerAt(start, right) : packerAt(start + slabDepth, 0);
    const int64_t pieces = next.pieceCount();
    const int64_t share =
        countOf(pieces, countOf(right - left, kWidth) * countOf(gemm.m, kStripRows));
    int64_t packed = 0;
    for (int64_t column = left; column < right; column += kWidth) {
      const Number *panel = panels + (column - left) * padded;
      const int64_t width = std::min(kWidth, right - column);
      for (int64_t row = 0; row < gemm.m; row += kStripRows) {
        const int64_t rows = std::min(kStripRows, gemm.m - row);
        Number *strip = strips + row * padded;
        if (column == 0) {
          packStrip(gemm.lhs.from(row, start), rows, depth, strip, room);
          for (int64_t ahead = row + rows; ahead < std::min(gemm.m, row + 2 * kStripRows); ++ahead)
            prefetchRow(gemm.lhs, ahead, start, depth);
        }
        const int64_t fetched = std::min(pieces, packed + share);
        next.prefetch(packed, fetched);
        multiplyStrip(strip, panel, padded, {sums + row * sumsStride + column, sumsStride, adds},
                      rows, width);
        next.pack(std::exchange(packed, fetched), fetched);
      }
    }
  }

  void finish(int64_t row, int64_t left, int64_t count) {
    Number *numbers = sums + row * sumsStride + left;
    if (gemm.accumulates) {
      loadRow(gemm.result.type, gemm.result.at(row, left), count, room);
      std::transform(numbers, numbers + count, room, numbers, std::plus());
    }
    storeRow(gemm.result.type, numbers, count, gemm.result.at(row, left));
  }

  const Gemm gemm;
  const bool isInPlace;
  const bool isStreamed;
  const int64_t slabDepth;
  const int64_t blockColumns;
  Number *panels;
  Number *nextPanels;
  Number *strips;
  Number *room;
  Number *sums;
  int64_t sumsStride;
};

} // namespace

TiledGemm::Tiling::Tiling(const Gemm &gemm, int64_t team)
    : rows(evenPart(gemm.m, kMostTileRows, kStripRows)) {
  int64_t down = countOf(gemm.m, rows);
  int64_t parts = sumsInPlace(gemm) ? 1 : countOf(gemm.n, kMostSums / rows);
  // Each member gets as many tiles, cut across whichever side is longer.
  while (down * parts % team != 0 && down * parts < 8 * team)
    ++(gemm.m / down > gemm.n / parts ? down : parts);
  rows = roundUp(countOf(gemm.m, down), kStripRows);
  columns = roundUp(countOf(gemm.n, parts), kPanelWidth<float>);
  across = countOf(gemm.n, columns);
  count = countOf(gemm.m, rows) * across;
}

void TiledGemm::run(const Gemm &gemm, const Tiling &tiling, int64_t begin, int64_t end) {
  for (int64_t index = begin; index < end; ++index) {
    const int64_t top = index / tiling.across * tiling.rows;
    const int64_t left = index % tiling.across * tiling.columns;
    const Gemm tile = gemm.part(top, left, tiling.rows, tiling.columns);
    const int64_t streamed = streamedColumns(tile);
    for (const Gemm &part :
         {tile.part(0, 0, tile.m, streamed), tile.part(0, streamed, tile.m, tile.n)})
      if (part.n > 0)
        gemm.result.type == abi::kF64 ? Tile<double>(part, scratch).compute()
                                      : Tile<float>(part, scratch).compute();
  }
}

} // namespace strew::runtime::cpu
