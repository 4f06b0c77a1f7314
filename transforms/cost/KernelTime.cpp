#include "transforms/cost/Times.h"

#include <algorithm>

namespace mlir::strew {

double kernelSeconds(const Hardware &hardware, double bytes, double operations) {
  if (bytes == 0 && operations == 0)
    return 0;
  double arithmetic = hardware.kernelRate > 0 ? operations / hardware.kernelRate : 0;
  return hardware.launchLatency + std::max(bytes / hardware.memoryBandwidth, arithmetic);
}

} // namespace mlir::strew
