// Builds the local program from a plan. If four ranks divide k in a product of 8x128 by 128x64, it
// becomes a product of 8x32 by 32x64, and an all-reduce wherever the whole result is needed.

#ifndef STREW_TRANSFORMS_PARTITION_PARTITION_H
#define STREW_TRANSFORMS_PARTITION_PARTITION_H

#include "transforms/plan/CostModel.h"
#include "transforms/plan/Graph.h"

namespace mlir::strew {

/// What a collective is for: a tensor that is needed with a sharding, or else an op that includes
/// it.
struct Demand {
  Value tensor;
  Sharding sharding;
  Operation *op = nullptr;
};

struct LocalFunction {
  func::FuncOp function;
  /// For each collective. They speak of the source function.
  DenseMap<Operation *, Demand> demands;
};

/// Builds the local program that follows the strategy of each node. It lies before the graph's
/// function and has its name, so the caller erases one of them.
LocalFunction buildLocalFunction(const Graph &graph, ArrayRef<Strategy> strategies,
                                 const CostModel &model);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PARTITION_PARTITION_H
