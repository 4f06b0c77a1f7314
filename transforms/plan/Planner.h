// The redistribution planner. Choosing strategies prices its routes, and partitioning emits them.
//
// From [partial(sum), shard(0)] to [shard(1), replicate], one route is a reduce-scatter
// over the first axis, and then an all-gather over the second.

#ifndef STREW_TRANSFORMS_PLAN_PLANNER_H
#define STREW_TRANSFORMS_PLAN_PLANNER_H

#include "dialect/Dialect.h"
#include "transforms/plan/CostModel.h"

#include <vector>

namespace mlir::strew {

struct Route {
  /// Each starts where the one before ended. One over no axes is a local slice.
  std::vector<Transfer> transfers;
  /// Whether a last, local step makes axes partial: an element stays on one rank of those that hold
  /// it, and the others put the combiner's identity in its place.
  bool endsByMasking = false;
  /// Of those axes, the ones that replicate before it.
  Axes replicatedAxes;
  double seconds = 0;
};

/// The cheapest route between two canonical shardings of a tensor.
Route planRoute(const CostModel &model, RankedTensorType type, const Sharding &from,
                const Sharding &to);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PLAN_PLANNER_H
