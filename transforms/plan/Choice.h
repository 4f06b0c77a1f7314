#ifndef STREW_TRANSFORMS_PLAN_CHOICE_H
#define STREW_TRANSFORMS_PLAN_CHOICE_H

#include "transforms/plan/CostModel.h"
#include "transforms/plan/Graph.h"

#include <vector>

namespace mlir::strew {

/// A strategy for each node, chosen by cost over the whole graph. Annotations and recorded
/// strategies hold. An axis that no annotation uses stays replicated.
std::vector<Strategy> chooseStrategies(const Graph &graph, const CostModel &model);

/// Writes the strategies into the function's ops and signature.
void recordStrategies(const Graph &graph, ArrayRef<Strategy> strategies);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PLAN_CHOICE_H
