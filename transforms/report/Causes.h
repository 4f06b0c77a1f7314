#ifndef STREW_TRANSFORMS_REPORT_CAUSES_H
#define STREW_TRANSFORMS_REPORT_CAUSES_H

#include "transforms/partition/Partition.h"
#include "transforms/plan/Graph.h"

#include <string>

namespace mlir::strew {

struct Cause {
  /// A sentence without its full stop: which two annotations, or which op, forced the collective.
  std::string text;
  /// Whether a `strew.redistribute` asked for it.
  bool isExplicit = false;
};

using Causes = DenseMap<Operation *, Cause>;

/// For each collective of a local function that was just made from `graph`.
Causes findCauses(const Graph &graph, ArrayRef<Strategy> strategies, const LocalFunction &local);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_REPORT_CAUSES_H
