#include "dialect/Elements.h"
#include "transforms/cost/Times.h"

#include <algorithm>

namespace mlir::strew {

// The steps of arithmetic that one score takes on a CPU: an exponential, and a few passes over its
// tile in the cache. The gradient has twice as many tiles.
static constexpr double kStepsPerScore = 32;
// A GPU works on squares of this many queries and keys, so it wastes half of each that the mask's
// edge crosses.
static constexpr double kScoreTile = 128;

double attentionSeconds(const Hardware &hardware, const AttentionSizes &sizes, Type element) {
  if (sizes.scores() == 0)
    return 0;
  double seconds = sizes.flops() / hardware.flopsFor(element);
  if (!hardware.isGpu) {
    if (hardware.kernelRate > 0)
      seconds += (sizes.isGradient ? 2 : 1) * kStepsPerScore * sizes.scores() / hardware.kernelRate;
    // Only the forward pass skips the scores that a mask hides.
    return (sizes.isGradient ? 1 : sizes.visible) * seconds;
  }
  double computed = std::min(1.0, sizes.visible + kScoreTile / 2 / sizes.keys);
  // Decoding is bound by reading the keys and values.
  double elements = sizes.batch * (sizes.group * sizes.queries + sizes.keys) *
                    (sizes.keyFeatures + sizes.valueFeatures) * (sizes.isGradient ? 2 : 1);
  return std::max(
      hardware.launchLatency + computed * seconds / hardware.chip.attentionShare,
      kernelSeconds(hardware, elements * static_cast<double>(getElementBytes(element))));
}

} // namespace mlir::strew
