// Microbatches are like the ranks of a mesh axis that cannot communicate, except to combine final
// sums. So the ops' rules say how the batch runs through a program.

#ifndef STREW_TRANSFORMS_PIPELINE_BATCHCUTS_H
#define STREW_TRANSFORMS_PIPELINE_BATCHCUTS_H

#include "dialect/rules/Strategy.h"
#include "transforms/plan/Graph.h"

namespace mlir::strew {

/// Whether `op`, or one within it, is a product or an attention.
bool isHeavy(Operation *op);

/// A strategy for each node, on a mesh of one axis, that cuts the first dimension of the arguments
/// in `batched`. It reports an op that mixes the batch's rows.
FailureOr<std::vector<Strategy>> followBatch(const Graph &graph, ArrayRef<Value> batched);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PIPELINE_BATCHCUTS_H
