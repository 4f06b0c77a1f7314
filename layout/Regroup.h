// Carries cuts across reshapes, slices and concatenations. Each function gives cuts under which
// every rank holds the same elements in the same order, or nothing if placements cannot say that.
//
// Take a tensor of 3 x 4 under shard(1) on two ranks. Rank 0 has the first two columns, which are
// the elements 0, 1, 4, 5, 8 and 9 of the flattened tensor. So `flattenCuts` gives
// shard(0, groups = 3), and the reshape moves no data. Restricted to the elements 4 to 11, that is
// shard(0, groups = 2).

#ifndef STREW_LAYOUT_REGROUP_H
#define STREW_LAYOUT_REGROUP_H

#include "layout/Ownership.h"
#include "layout/Sharding.h"

#include <cstdint>
#include <optional>

namespace strew {

/// From cuts, in mesh order, of a tensor of `shape` to cuts of dimension 0 of the tensor flattened.
std::optional<Cuts> flattenCuts(const Cuts &cuts, ShapeRef shape);

/// The inverse of `flattenCuts`. An axis may be split over several dimensions.
std::optional<Cuts> unflattenCuts(const Cuts &cuts, ShapeRef shape);

/// From cuts of one dimension of `size` to cuts of `part` of it, which must consist of whole
/// groups.
std::optional<Cuts> restrictCuts(const Cuts &cuts, int64_t size, Range part);

/// From cuts that each of the consecutive `parts` of a dimension has to cuts of the whole.
std::optional<Cuts> repeatCuts(const Cuts &cuts, ShapeRef parts);

} // namespace strew

#endif // STREW_LAYOUT_REGROUP_H
