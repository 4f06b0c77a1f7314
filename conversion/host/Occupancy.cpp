#include "conversion/host/Occupancy.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <algorithm>

namespace mlir::strew {

using Range = Occupancy::Range;

static void add(SmallVectorImpl<Range> &ranges, Range added) {
  Range *first = llvm::partition_point(ranges, [&](Range each) { return each.end < added.begin; });
  Range *last = first;
  for (; last != ranges.end() && last->begin <= added.end; ++last)
    added = {std::min(added.begin, last->begin), std::max(added.end, last->end)};
  ranges.insert(ranges.erase(first, last), added);
}

int64_t Occupancy::take(Range life, int64_t bytes, int64_t alignment) {
  // The nodes that hold the life's start, and the fewest that make up the life.
  SmallVector<int64_t, 32> path, parts;
  for (int64_t node = count + life.begin; node > 0; node /= 2)
    path.push_back(node);
  for (int64_t low = count + life.begin, high = count + life.end; low < high; low /= 2, high /= 2) {
    if (low % 2 == 1)
      parts.push_back(low++);
    if (high % 2 == 1)
      parts.push_back(--high);
  }

  int64_t offset = 0;
  auto pass = [&](const Ranges &taken) {
    for (const Range *next =
             llvm::partition_point(taken, [&](Range each) { return each.end <= offset; });
         next != taken.end() && next->begin < offset + bytes; ++next)
      offset = std::max<int64_t>(offset, llvm::alignTo(next->end, alignment));
  };
  for (int64_t before = -1; offset != before;) {
    before = offset;
    for (int64_t node : path)
      pass(covering[node]);
    for (int64_t node : parts)
      pass(starting[node]);
  }

  for (int64_t node : path)
    add(starting[node], {offset, offset + bytes});
  for (int64_t node : parts)
    add(covering[node], {offset, offset + bytes});
  return offset;
}

} // namespace mlir::strew
