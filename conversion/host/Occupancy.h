#ifndef STREW_CONVERSION_HOST_OCCUPANCY_H
#define STREW_CONVERSION_HOST_OCCUPANCY_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/SmallVector.h"

#include <cstdint>
#include <vector>

namespace mlir::strew {

/// Which bytes of a workspace are taken, and when. Buffers are numbered in the order in which their
/// lives start, and a life is given as numbers too: buffer 2 that lives until buffer 5 has started
/// has the life [2, 6). Two lives overlap if one holds the other's start.
///
/// Taken bytes are merged in segment trees, so that thousands of buffers that live at once are
/// passed in a few steps, and not one by one.
class Occupancy {
public:
  struct Range {
    int64_t begin, end;
  };

  explicit Occupancy(int64_t bufferCount)
      : count(bufferCount), starting(2 * count), covering(2 * count) {}

  /// Takes the lowest gap that stays free for all of `life`, and gives its offset.
  int64_t take(Range life, int64_t bytes, int64_t alignment);

private:
  /// In order, and not touching.
  using Ranges = SmallVector<Range, 1>;

  int64_t count;
  /// For each node, the bytes of the buffers that start within it, and of those that live through
  /// it but not through its parent.
  std::vector<Ranges> starting, covering;
};

} // namespace mlir::strew

#endif // STREW_CONVERSION_HOST_OCCUPANCY_H
