#include "runtime/cpu/TiledGemm.h"

#include "runtime/Vectorized.h"

#include <oneapi/dnnl/dnnl.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <stdexcept>
#include <type_traits>

namespace strew::runtime::cpu {
namespace {

constexpr int64_t kTile = 256;
/// Below this many multiplications, a call to oneDNN costs more than it saves.
constexpr int64_t kLeastLibraryWork = 4096;

int64_t tilesAlong(int64_t size) { return (size + kTile - 1) / kTile; }

/// A dense, row-major tile.
template <typename Number>
struct Tile {
  Number *numbers;
  int64_t rows;
  int64_t columns;

  Number *row(int64_t index) const { return numbers + index * columns; }

  void load(const Matrix &matrix, int64_t top, int64_t left) const {
    for (int64_t index = 0; index < rows; ++index)
      loadRow(matrix.type, matrix.at(top + index, left), columns, row(index));
  }
};

/// Adds to a block of the sums that fits in registers.
template <int64_t Rows, int64_t Columns, typename Number>
void addBlock(const Tile<Number> &lhs, const Tile<Number> &rhs, const Tile<Number> &sums,
              int64_t top, int64_t left) {
  Number block[Rows][Columns] = {};
  for (int64_t step = 0; step < lhs.columns; ++step) {
#pragma unroll
    for (int64_t i = 0; i < Rows; ++i)
#pragma unroll
      for (int64_t j = 0; j < Columns; ++j)
        block[i][j] = plus(block[i][j], times(lhs.row(top + i)[step], rhs.row(step)[left + j]));
  }
  for (int64_t i = 0; i < Rows; ++i)
    for (int64_t j = 0; j < Columns; ++j)
      sums.row(top + i)[left + j] = plus(sums.row(top + i)[left + j], block[i][j]);
}

template <int64_t Rows, typename Number>
void addRows(const Tile<Number> &lhs, const Tile<Number> &rhs, const Tile<Number> &sums,
             int64_t top) {
  constexpr int64_t columns = std::min<int64_t>(8, 64 / sizeof(Number));
  int64_t left = 0;
  for (; left + columns <= sums.columns; left += columns)
    addBlock<Rows, columns>(lhs, rhs, sums, top, left);
  for (; left < sums.columns; ++left)
    addBlock<Rows, 1>(lhs, rhs, sums, top, left);
}

template <typename Number>
void addProduct(const Tile<Number> &lhs, const Tile<Number> &rhs, const Tile<Number> &sums) {
  if constexpr (std::is_same_v<Number, float>) {
    if (sums.rows * sums.columns * lhs.columns >= kLeastLibraryWork) {
      if (dnnl_sgemm('N', 'N', sums.rows, sums.columns, lhs.columns, 1, lhs.numbers, lhs.columns,
                     rhs.numbers, rhs.columns, 1, sums.numbers, sums.columns) != dnnl_success)
        throw std::runtime_error("oneDNN's sgemm failed");
      return;
    }
  }
  vectorized([&] {
    constexpr int64_t rows = 4;
    int64_t top = 0;
    for (; top + rows <= sums.rows; top += rows)
      addRows<rows>(lhs, rhs, sums, top);
    for (; top < sums.rows; ++top)
      addRows<1>(lhs, rhs, sums, top);
  });
}

template <typename Real>
Real activate(abi::Product::Activation activation, Real x) {
  using enum abi::Product::Activation;
  constexpr Real root2 = std::numbers::sqrt2_v<Real>;
  switch (activation) {
  case None:
    break;
  case Relu:
    return x < 0 ? 0 : x;
  case GeluTanh:
    return x / 2 *
           (1 +
            std::tanh(root2 * std::numbers::inv_sqrtpi_v<Real> * (x + Real(0.044715) * x * x * x)));
  case GeluErf:
    return x / 2 * (1 + std::erf(x / root2));
  case Silu:
    return x / (1 + std::exp(-x));
  }
  return x;
}

/// Applies the epilogue to part of a row of sums, and stores it.
template <typename Number>
void finishRow(const Gemm &gemm, int64_t row, int64_t left, int64_t count, Number *sums,
               Number *spare) {
  const abi::Product &product = *gemm.product;
  auto add = [&](const Matrix &matrix) {
    loadRow(matrix.type, matrix.at(row, left), count, spare);
    std::transform(sums, sums + count, spare, sums, plus<Number>);
  };
  if constexpr (std::is_floating_point_v<Number>)
    if (product.scale != 1)
      std::transform(sums, sums + count, sums, [&](Number x) { return x * Number(product.scale); });
  if (product.hasBias)
    add(gemm.bias);
  if (product.accumulates)
    add(gemm.result);
  if constexpr (std::is_floating_point_v<Number>)
    if (product.activation != abi::Product::Activation::None)
      std::transform(sums, sums + count, sums,
                     [&](Number x) { return activate(product.activation, x); });
  storeRow(gemm.result.type, sums, count, gemm.result.at(row, left));
}

template <typename Number>
void runTile(const Gemm &gemm, int64_t top, int64_t left, std::vector<std::byte> &scratch) {
  const int64_t rows = std::min(kTile, gemm.m - top);
  const int64_t columns = std::min(kTile, gemm.n - left);
  const int64_t depth = std::clamp<int64_t>(gemm.k, 1, kTile);
  const size_t bytes = (rows * columns + (rows + columns) * depth) * sizeof(Number);
  if (scratch.size() < bytes)
    scratch.resize(bytes);

  const Tile<Number> sums{reinterpret_cast<Number *>(scratch.data()), rows, columns};
  Number *const operands = sums.row(rows);
  std::fill(sums.numbers, operands, Number{});
  for (int64_t done = 0; done < gemm.k; done += depth) {
    const Tile<Number> lhs{operands, rows, std::min(depth, gemm.k - done)};
    const Tile<Number> rhs{lhs.row(rows), lhs.columns, columns};
    lhs.load(gemm.lhs, top, done);
    rhs.load(gemm.rhs, done, left);
    addProduct(lhs, rhs, sums);
  }
  for (int64_t row = 0; row < rows; ++row)
    finishRow(gemm, top + row, left, columns, sums.row(row), operands);
}

} // namespace

int64_t TiledGemm::tileCount(const Gemm &gemm) { return tilesAlong(gemm.m) * tilesAlong(gemm.n); }

void TiledGemm::run(const Gemm &gemm, int64_t begin, int64_t end) {
  withNumberFor(gemm.result.type, [&]<typename Number>(Number) {
    for (int64_t tile = begin; tile < end; ++tile)
      runTile<Number>(gemm, tile / tilesAlong(gemm.n) * kTile, tile % tilesAlong(gemm.n) * kTile,
                      scratch);
  });
}

} // namespace strew::runtime::cpu
