#ifndef STREW_DRIVER_TARGET_H
#define STREW_DRIVER_TARGET_H

#include "conversion/Backend.h"

#include <optional>

namespace mlir::strew {

/// Reads `cpu`, `cuda` or `cuda:CHIP`. The back end checks the chip.
inline std::optional<BackendOptions> parseTarget(StringRef text, bool allowsTf32) {
  std::string lower = text.trim().lower();
  auto [device, chip] = StringRef(lower).split(':');
  if (device == "cuda")
    return BackendOptions{Target::Cuda, chip.str(), allowsTf32};
  return lower == "cpu" ? std::optional(BackendOptions()) : std::nullopt;
}

/// The profile that plans are priced for unless another is given.
inline const char *defaultHardware(const BackendOptions &backend) {
  if (backend.target == Target::Cpu)
    return "cpu";
  return backend.chip.starts_with("sm_8") ? "a100" : "h100";
}

} // namespace mlir::strew

#endif // STREW_DRIVER_TARGET_H
