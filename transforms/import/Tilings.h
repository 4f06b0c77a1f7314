// Before Shardy, JAX wrote a sharding as a string with no mesh: how many tiles each dimension has,
// and which device gets each. Where those devices count regularly, each dimension is cut by some
// *digits* of the device's number. On 8 devices:
//
//   {devices=[2,2,2]<=[2,4]T(1,0) last_tile_dim_replicate}
//
//   tiles       dimension 0        dimension 1        copies
//   digits      device / 2 % 2     device % 2         device / 4

#ifndef STREW_TRANSFORMS_IMPORT_TILINGS_H
#define STREW_TRANSFORMS_IMPORT_TILINGS_H

#include "dialect/Dialect.h"

#include <cstdint>
#include <optional>
#include <vector>

namespace mlir::strew {

struct Tiling {
  enum class Kind : uint8_t {
    /// It asks for nothing, or for one device.
    Unknown,
    Replicated,
    /// All devices have pieces of their own.
    Manual,
    Tiled,
    /// Tiled, in an order of devices that has no digits.
    Irregular,
  };

  Kind kind = Kind::Unknown;
  int64_t deviceCount = 0;
  /// The digits of each dimension, major first, as parts of a single axis of all devices.
  std::vector<Axes> dims;
  /// The digits over which devices have pieces of their own, within a `shard_map`.
  Axes manual;
};

/// One for each element of a tuple. Nothing if `text` is no sharding.
std::optional<std::vector<Tiling>> parseTilings(StringRef text);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_IMPORT_TILINGS_H
