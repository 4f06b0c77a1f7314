// The order of a pipeline's passes is a table: for each rank, a list of passes. With two ranks and
// four microbatches, 1F1B is
//
//   rank 0   F0 F1    B0 F2    B1 F3    B2    B3
//   rank 1      F0 B0 F1    B1 F2    B2 F3 B3
//
// A hand-over needs both ranks at once, so they *meet* between passes. Playing the table through
// gives one order of all passes and hand-overs. Each rank follows its part of that, and so cannot
// deadlock.

#ifndef STREW_TRANSFORMS_PIPELINE_ORDERS_H
#define STREW_TRANSFORMS_PIPELINE_ORDERS_H

#include "transforms/pipeline/Stages.h"

namespace mlir::strew {

/// A tensor that a pass makes for each microbatch, and that a pass on another rank needs.
struct HandOver {
  Value tensor;
  Stages::Place maker;
  /// On one rank.
  SmallVector<Stages::Place> users;
  double seconds = 0;
};

/// A pass, or if `handOver` is set, that for `pass.microbatch`.
struct PipelineStep {
  Pipeline::Pass pass;
  const HandOver *handOver = nullptr;
};

/// Nothing if the table deadlocks. `needs` has the passes of its own rank that each pass follows.
std::optional<std::vector<PipelineStep>>
orderPasses(const Pipeline &pipeline, const Stages &stages, ArrayRef<HandOver> handOvers,
            const std::multimap<Stages::Place, Stages::Place> &needs);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PIPELINE_ORDERS_H
