// The arithmetic of one cut, which is one shard placement. It is generic in the index type, so that
// the compiler emits as IR the very formulas that the runtime evaluates.
//
// On an axis of two ranks, the rank at coordinate 1 keeps these of a piece of 12 indices:
//
//   placement                   chunk()   size()   toParent(0), toParent(1), ...
//   shard(0)                          6        6   6 7 8 9 10 11
//   shard(0, unit = 4)                8        4   8 9 10 11
//   on(1)                            12       12   0 1 2 3 4 5 6 7 8 9 10 11
//   shard(0, groups = 3)              2        6   2 3 6 7 10 11
//   shard(0, groups = [4, 8])                  6   2 3 8 9 10 11

#ifndef STREW_LAYOUT_CUT_H
#define STREW_LAYOUT_CUT_H

#include "layout/Sharding.h"

#include <algorithm>
#include <cstdint>

namespace strew {

inline int64_t minOf(int64_t a, int64_t b) { return std::min(a, b); }
inline int64_t maxOf(int64_t a, int64_t b) { return std::max(a, b); }
/// `inside` if 0 <= value < bound, else `outside`.
inline int64_t ifWithin(int64_t value, int64_t bound, int64_t inside, int64_t outside) {
  return value >= 0 && value < bound ? inside : outside;
}

/// A placement applied to a piece of size `piece` by the rank at `coordinate` on its axis. `Index`
/// has arithmetic operators and the three functions above, and converts from int64_t.
template <typename Index>
struct Cut {
  const Placement &placement;
  Index piece;
  Index coordinate;

  /// The size of a full chunk of one group.
  Index chunk() const {
    if (placement.hasOwner())
      return piece;
    int64_t step = placement.unit * placement.groups * placement.axis.size;
    return (piece + Index(step - 1)) / Index(step) * Index(placement.unit);
  }

  /// The size of the piece that the rank keeps.
  Index size() const {
    if (placement.hasOwner())
      return ifWithin(coordinate - Index(placement.owner), Index(1), piece, Index(0));
    if (placement.isGrouped())
      return piece / Index(placement.axis.size);
    return maxOf(minOf(chunk(), piece - coordinate * chunk()), Index(0));
  }

  /// Where the rank's element `index` lies in the piece that was cut.
  Index toParent(Index index) const {
    if (placement.hasOwner())
      return index;
    int64_t others = placement.axis.size - 1;
    if (!placement.isGrouped())
      return coordinate * chunk() + index;
    if (placement.groupSizes.empty())
      return index + (index / maxOf(chunk(), Index(1)) * Index(others) + coordinate) * chunk();
    Index parent = index;
    int64_t start = 0;
    for (int64_t group : placement.groupSizes) {
      int64_t share = group / placement.axis.size;
      parent = ifWithin(index - Index(start), Index(share),
                        index + Index(start * others) + coordinate * Index(share), parent);
      start += share;
    }
    return parent;
  }

  /// The inverse of `toParent`; -1 for an index that the rank does not keep, negative ones
  /// included.
  Index fromParent(Index index) const {
    Index none(-1);
    if (!placement.isGrouped()) {
      Index local = index - toParent(Index(0));
      return ifWithin(local, size(), local, none);
    }
    if (placement.groupSizes.empty()) {
      Index period = maxOf(chunk() * Index(placement.axis.size), Index(1));
      Index group = index / period;
      Index offset = index - group * period - coordinate * chunk();
      return ifWithin(index, piece, ifWithin(offset, chunk(), group * chunk() + offset, none),
                      none);
    }
    Index local = none;
    int64_t start = 0;
    for (int64_t group : placement.groupSizes) {
      int64_t share = group / placement.axis.size;
      Index offset = index - Index(start * placement.axis.size) - coordinate * Index(share);
      local = ifWithin(offset, Index(share), Index(start) + offset, local);
      start += share;
    }
    return local;
  }
};

} // namespace strew

#endif // STREW_LAYOUT_CUT_H
