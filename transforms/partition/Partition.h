#ifndef STREW_TRANSFORMS_PARTITION_PARTITION_H
#define STREW_TRANSFORMS_PARTITION_PARTITION_H

#include "transforms/plan/CostModel.h"
#include "transforms/plan/Graph.h"

namespace mlir::strew {

/// Replaces the graph's function with the local program that follows the strategy of each node.
void partition(const Graph &graph, ArrayRef<Strategy> strategies, const CostModel &model);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PARTITION_PARTITION_H
