// A GPU cuts a product's result into tiles, and gives each to one multiprocessor. So 133 tiles on
// 132 multiprocessors take two waves, and a result of one tile uses one of them unless its sum is
// split too. cuBLAS picks the fastest tiling, and so does this model.

#include "dialect/Elements.h"
#include "transforms/cost/Times.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

namespace mlir::strew {

// The share of its tensor cores' peak that a tile's inner loop reaches.
static constexpr double kInnerLoopShare = 0.95;
// The share of the memory's bandwidth that a product reaches.
static constexpr double kStreamingShare = 0.85;
// After about this long at full load, a chip is at its power limit.
static constexpr double kWarmingSeconds = 5e-4;

static double tiledSeconds(const Hardware &hardware, const ProductSizes &sizes, double flops,
                           double elementBytes) {
  constexpr std::array<std::pair<double, double>, 6> kTiles = {
      {{128, 256}, {128, 128}, {64, 128}, {64, 64}, {32, 64}, {16, 64}}};
  constexpr double kDepth = 64;
  const Chip &chip = hardware.chip;
  auto [few, many] = std::minmax(sizes.m, sizes.n);
  double best = std::numeric_limits<double>::infinity();
  for (auto [rows, columns] : kTiles) {
    double tiles = sizes.batch * std::ceil(few / rows) * std::ceil(many / columns);
    double step = std::max(2 * rows * columns / (kInnerLoopShare * flops),
                           (rows + columns) * elementBytes / chip.cacheBandwidth);
    for (double split : {1, 2, 4, 8, 16}) {
      // The parts of a split sum are written in f32, and a second kernel reads them.
      double written = rows * columns * (split > 1 ? 8 : elementBytes) / hardware.memoryBandwidth;
      double tile = std::ceil(sizes.k / split / kDepth) * kDepth * step + written;
      double slots = std::ceil(tiles * split / chip.multiprocessors) * chip.multiprocessors;
      best = std::min(best, slots * tile + (split > 1 ? hardware.launchLatency : 0));
    }
  }
  return best * (1 + (1 / chip.sustainedShare - 1) * best / (best + kWarmingSeconds));
}

double productSeconds(const Hardware &hardware, const ProductSizes &sizes, Type element) {
  if (sizes.flops() == 0)
    return 0;
  auto elementBytes = static_cast<double>(getElementBytes(element));
  double flops = hardware.flopsFor(element);
  double memory = elementBytes * sizes.batch * ((sizes.m + sizes.n) * sizes.k + sizes.m * sizes.n) /
                  hardware.memoryBandwidth;
  // A CPU packs its operands before it multiplies them. Only measured flops leave that out.
  if (!hardware.isGpu && hardware.kernelRate > 0)
    return hardware.launchLatency + sizes.flops() / flops + memory;
  if (hardware.chip.multiprocessors == 0)
    return hardware.launchLatency + std::max(sizes.flops() / flops, memory);
  return hardware.launchLatency +
         std::max(tiledSeconds(hardware, sizes, flops, elementBytes), memory / kStreamingShare);
}

} // namespace mlir::strew
