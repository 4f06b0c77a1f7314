#ifndef STREW_TRANSFORMS_TIMELINE_MEMORY_H
#define STREW_TRANSFORMS_TIMELINE_MEMORY_H

#include "transforms/timeline/Work.h"

#include <cstdint>
#include <string>
#include <vector>

namespace mlir::strew {

/// What a rank holds along a local function. The caller's buffers, for arguments and results, and
/// constants are live throughout. Views and fused ops are free, and an op writes over its
/// destination or an input if nothing else needs that.
struct Memory {
  /// A part of what is live at the peak.
  struct Share {
    std::string what;
    int64_t bytes = 0;
  };

  /// While each op of the function's own block runs. For a loop or a branch, the most within it.
  DenseMap<Operation *, int64_t> bytesDuring;
  /// The first of them with the most.
  Operation *fullest = nullptr;
  int64_t peakBytes = 0;
  /// No schedule holds less.
  int64_t argumentBytes = 0;
  /// Largest first.
  std::vector<Share> peakShares;
};

Memory getMemory(const Work &work);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_TIMELINE_MEMORY_H
