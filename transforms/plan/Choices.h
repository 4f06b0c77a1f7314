#ifndef STREW_TRANSFORMS_PLAN_CHOICES_H
#define STREW_TRANSFORMS_PLAN_CHOICES_H

#include "transforms/plan/Candidates.h"

namespace mlir::strew {

/// The planner's debug output: a remark on each op with its strategy, and a note on each of the
/// next best with what it would cost more if all other ops kept theirs.
void explainChoices(const Graph &graph, Catalog &catalog, const Plan &plan);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PLAN_CHOICES_H
