// Which elements of a tensor a rank holds. Local shapes, collectives and file I/O derive from this.
//
// A rank's "piece" is what is left after each cut of a dimension has applied in turn. Take a
// dimension of size 10 on the mesh [dp = 2, tp = 2], with the sharding [shard(0), shard(0)]:
//
//   rank   after dp   after tp   localSize
//      0     0 to 4     0 to 2           3
//      1     0 to 4     3 to 4           2
//      2     5 to 9     5 to 7           3
//      3     5 to 9     8 to 9           2
//
// The ranks' sizes differ, so the one program that they all run has a dynamic size there.

#ifndef STREW_LAYOUT_OWNERSHIP_H
#define STREW_LAYOUT_OWNERSHIP_H

#include "layout/Sharding.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace strew {

/// The indices [start, start + size).
struct Range {
  int64_t start = 0;
  int64_t size = 0;

  int64_t end() const { return start + size; }
  bool operator==(const Range &) const = default;
};

/// Increasing, disjoint and not empty.
using Ranges = std::vector<Range>;

/// The global indices along `dim`, of static `size`, that `rank` holds, or the first `most` ranges
/// of them. Its buffer has them in this order. There may be a range for each group, so prefer
/// `HeldIndices`, which does not list them.
Ranges ownedRanges(const Sharding &sharding, int dim, int64_t size, int64_t rank,
                   size_t most = SIZE_MAX);

/// How many indices a rank holds. No rank holds more than rank 0. A dynamic size gives a dynamic
/// one.
int64_t localSize(const Sharding &sharding, int dim, int64_t size, int64_t rank);
Shape localShape(const Sharding &sharding, ShapeRef shape, int64_t rank);

/// The local shape that all ranks share: dynamic where they differ.
Shape commonLocalShape(const Sharding &sharding, ShapeRef shape);

/// The distinct sizes of the pieces that `cut` leaves of pieces with the given static sizes.
Shape pieceSizesAfter(const Placement &cut, ShapeRef pieces);

/// The distinct sizes of the pieces of `dim`, of static `size`, that the placement at `position`
/// meets.
Shape pieceSizesBefore(const Sharding &sharding, size_t position, int dim, int64_t size);

/// Whether two shard placements divide pieces of these sizes, which may be dynamic, alike.
bool haveSameChunks(const Placement &a, const Placement &b, ShapeRef pieces);

/// Says why `sharding` cannot apply to `shape`, if it cannot. The functions above need that it can.
std::optional<std::string> whyInvalid(const Sharding &sharding, ShapeRef shape);

/// The simplest spelling of the same ownership.
Sharding canonicalize(Sharding sharding, ShapeRef shape);

} // namespace strew

#endif // STREW_LAYOUT_OWNERSHIP_H
