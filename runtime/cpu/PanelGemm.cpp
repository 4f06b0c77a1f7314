#include "runtime/cpu/PanelGemm.h"

#include "runtime/collectives/Vectorized.h"
#include "runtime/cpu/Packing.h"
#include "runtime/cpu/Sealed.h"
#include "runtime/cpu/Team.h"

#include <algorithm>
#include <cstring>

namespace strew::runtime::cpu {
namespace {

constexpr int64_t kPanelAheadBytes = 16 << 10;
constexpr int64_t kRowBytes = kPanelColumns * sizeof(float);
constexpr int64_t kRegistersAcross = 4;

/// Adds `kPackedDepthUnit` steps to `Rows` rows of sums, a few registers wide. Each step fetches
/// `pace` bytes more from `next` on.
template <int64_t Rows, int64_t Bytes>
[[gnu::always_inline]] inline void addSteps(const Matrix &lhs, const float *panel, float *sums,
                                            uintptr_t &next, uintptr_t pace) {
  using Lanes [[gnu::vector_size(Bytes)]] = float;
  constexpr int64_t lanes = Bytes / sizeof(float), count = Rows * kRegistersAcross;
  auto at = [&](int64_t index) {
    return sums + index / kRegistersAcross * kPanelColumns + index % kRegistersAcross * lanes;
  };
  const auto *factors = reinterpret_cast<const float *>(lhs.data);
  Lanes totals[count];
#pragma unroll
  for (int64_t index = 0; index < count; ++index)
    std::memcpy(totals + index, at(index), Bytes);
#pragma nounroll
  for (int64_t step = 0; step < kPackedDepthUnit; ++step, next += pace) {
    for (uintptr_t offset = 0; offset < pace; offset += kLineBytes)
      __builtin_prefetch(reinterpret_cast<const void *>(next + offset), /*rw=*/0, /*locality=*/2);
#pragma unroll
    for (int64_t index = 0; index < count; ++index) {
      Lanes weights;
      std::memcpy(&weights, panel + step * kPanelColumns + index % kRegistersAcross * lanes, Bytes);
      totals[index] += factors[index / kRegistersAcross * lhs.rowStride + step] * weights;
    }
  }
#pragma unroll
  for (int64_t index = 0; index < count; ++index)
    std::memcpy(at(index), totals + index, Bytes);
}

template <int64_t Bytes>
[[gnu::always_inline]] inline void multiplyPanel(const Gemm &gemm, int64_t left) {
  // The sums take half of the registers.
  constexpr int64_t group = Bytes == 64 ? 4 : 2, width = kRegistersAcross * Bytes / sizeof(float);
  const float *panel = reinterpret_cast<const float *>(gemm.rhs.data) + left * gemm.k;
  const int64_t pace = countOf(kRowBytes, countOf(gemm.m, group) * (kPanelColumns / width));
  alignas(kLineBytes) float sums[kMostPanelRows * kPanelColumns];
  std::fill_n(sums, gemm.m * kPanelColumns, 0.0F);
  for (int64_t top = 0; top < gemm.k; top += kPackedDepthUnit) {
    const float *rows = panel + top * kPanelColumns;
    uintptr_t next = reinterpret_cast<uintptr_t>(rows) + kPanelAheadBytes;
    for (int64_t row = 0; row < gemm.m; row += group)
      for (int64_t column = 0; column < kPanelColumns; column += width)
        withCount<group>(gemm.m - row, [&](auto count) __attribute__((always_inline)) {
          addSteps<count, Bytes>(gemm.lhs.from(row, top), rows + column,
                                 sums + row * kPanelColumns + column, next, pace);
        });
  }
  for (int64_t row = 0; row < gemm.m; ++row) {
    auto *result = reinterpret_cast<float *>(gemm.result.at(row, left).data);
    for (int64_t column = 0; column < kPanelColumns; ++column)
      result[column] = sums[row * kPanelColumns + column] + (gemm.accumulates ? result[column] : 0);
  }
}

} // namespace

bool isFasterByPanels(const Gemm &gemm) {
  return gemm.m <= kMostPanelRows && gemm.rhs.type == abi::kF32 && gemm.lhs.columnStride == 1 &&
         gemm.result.columnStride == 1;
}

absl::Status multiplyByPanels(const Gemm &gemm) {
  return splitAmongTeam(gemm.n / kPanelColumns, [&](int64_t, int64_t begin, int64_t end) {
    withWidestVectors([&](auto bytes) __attribute__((always_inline)) {
      for (int64_t panel = begin; panel < end; ++panel)
        multiplyPanel<bytes>(gemm, panel * kPanelColumns);
    });
    return absl::OkStatus();
  });
}

} // namespace strew::runtime::cpu
