// Plans one function, by propagation or with the solver.

#ifndef STREW_TRANSFORMS_PLANNING_H
#define STREW_TRANSFORMS_PLANNING_H

#include "transforms/plan/CostModel.h"
#include "transforms/plan/Graph.h"
#include "transforms/schedule/Recompute.h"

#include <cstdint>
#include <optional>
#include <vector>

namespace mlir::strew {

struct PlanRequest {
  enum class Method : uint8_t { Replicate, Propagate, Solve };

  /// Its mesh and its intended splits come from the function.
  CostModel prices;
  Method method = Method::Propagate;
  MemoryBudget budget;
  bool explainsChoices = false;
};

struct FunctionPlan {
  /// Its pins are the annotations as the user gave them, which the IR no longer shows.
  Graph graph;
  /// One for each node.
  std::vector<Strategy> strategies;
  /// These two are as in `Solution`, if the solver made the plan.
  std::optional<double> gap;
  int64_t peakBytes = 0;
};

CostModel getCostModel(CostModel prices, const Graph &graph);

/// Chooses a strategy for each op, and records it in the IR. If no plan fits the limit, that is the
/// leanest one. `function` may be replaced by the plan's.
FailureOr<FunctionPlan> planFunction(func::FuncOp function, const PlanRequest &request);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PLANNING_H
