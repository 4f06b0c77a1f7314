// docs/hardware.md gives the source of each figure, and says which were checked.

#include "transforms/cost/Profiles.h"

#include <optional>

namespace mlir::strew {

static Hardware a100() {
  return {.flops = 19.5e12,
          .memoryBandwidth = 2.04e12,
          .link = {232e9, 10e-6},
          .nodeSize = 8,
          .network = {25e9, 3e-6},
          .elementFlops = {{"f16", 312e12}, {"bf16", 312e12}},
          .isGpu = true,
          .launchLatency = 2.9e-6,
          .memory = 80.0 * (1 << 30),
          .chip = {.multiprocessors = 108, .cacheBandwidth = 4.3e12, .attentionShare = 0.2},
          .hopLatency = 0.9e-6};
}

static Hardware h100() {
  return {.flops = 67e12,
          .memoryBandwidth = 3.35e12,
          .link = {385e9, 5.2e-6},
          .nodeSize = 8,
          .network = {50e9, 3e-6},
          .elementFlops = {{"f8", 1979e12}, {"f16", 989e12}, {"bf16", 989e12}},
          .isGpu = true,
          .launchLatency = 2.5e-6,
          .memory = 80.0 * (1 << 30),
          .chip = {.multiprocessors = 132,
                   .cacheBandwidth = 14.4e12,
                   .sustainedShare = 0.82,
                   .attentionShare = 0.2},
          .hopLatency = 0.86e-6,
          .switchReduces = true};
}

/// The H100's chip with other memory.
static Hardware h200() {
  Hardware hardware = h100();
  hardware.memoryBandwidth = 4.8e12;
  hardware.memory = 141e9;
  return hardware;
}

/// What NVIDIA does not publish is the H100's, scaled with what it does.
static Hardware b200() {
  Hardware hardware = h100();
  hardware.flops = 75e12;
  hardware.elementFlops = {{"f8", 4500e12}, {"f16", 2250e12}, {"bf16", 2250e12}, {"f64", 37e12}};
  hardware.memoryBandwidth = 8e12;
  hardware.memory = 180e9;
  hardware.link.bandwidth *= 2;
  hardware.chip.multiprocessors = 148;
  hardware.chip.cacheBandwidth *= 2250.0 / 989;
  return hardware;
}

std::optional<Hardware> getBuiltInProfile(StringRef name) {
  if (name == "cpu")
    return Hardware{.flops = 8e10, .memoryBandwidth = 2e10, .link = {8e9, 2e-6}};
  if (name == "a100")
    return a100();
  if (name == "h100")
    return h100();
  if (name == "h200")
    return h200();
  if (name == "b200")
    return b200();
  return std::nullopt;
}

} // namespace mlir::strew
