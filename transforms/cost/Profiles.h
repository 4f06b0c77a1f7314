// The machines that `--hardware` knows by name.

#ifndef STREW_TRANSFORMS_COST_PROFILES_H
#define STREW_TRANSFORMS_COST_PROFILES_H

#include "transforms/cost/Hardware.h"

#include <array>
#include <optional>

namespace mlir::strew {

inline constexpr std::array<StringRef, 5> kBuiltInProfiles = {"cpu", "a100", "h100", "h200",
                                                              "b200"};

std::optional<Hardware> getBuiltInProfile(StringRef name);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_COST_PROFILES_H
