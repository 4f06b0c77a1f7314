#ifndef STREW_TRANSFORMS_PLAN_RECORD_H
#define STREW_TRANSFORMS_PLAN_RECORD_H

#include "transforms/plan/Graph.h"

namespace mlir::strew {

/// Writes each node's strategy into the function's ops and signature, which makes it a saved plan.
void recordStrategies(const Graph &graph, ArrayRef<Strategy> strategies);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PLAN_RECORD_H
