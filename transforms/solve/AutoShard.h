#ifndef STREW_TRANSFORMS_SOLVE_AUTOSHARD_H
#define STREW_TRANSFORMS_SOLVE_AUTOSHARD_H

#include "transforms/plan/Candidates.h"
#include "transforms/plan/Catalog.h"
#include "transforms/plan/CostModel.h"
#include "transforms/plan/Graph.h"
#include "transforms/schedule/Recompute.h"

#include <cstdint>

namespace mlir::strew {

struct Solution {
  Plan plan;
  /// The share of the plan's price by which the best of the candidates may be cheaper.
  double gap = 0;
  /// What its local program holds at once, if there is a limit.
  int64_t peakBytes = 0;
};

/// Chooses every open placement and strategy, on all axes, at no higher a price than `propagate`
/// where that fits. If no plan that it finds fits the budget, with what that lets the schedule
/// recompute, it gives the leanest. With `traces`, each plan that it tries gets a remark.
Solution autoShard(const Graph &graph, Catalog &catalog, const CostModel &model,
                   const MemoryBudget &budget, bool traces);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_SOLVE_AUTOSHARD_H
