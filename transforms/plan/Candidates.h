// Proposes the options among which the solver picks.

#ifndef STREW_TRANSFORMS_PLAN_CANDIDATES_H
#define STREW_TRANSFORMS_PLAN_CANDIDATES_H

#include "transforms/plan/Catalog.h"
#include "transforms/plan/Graph.h"

#include <vector>

namespace mlir::strew {

/// An option for each node.
using Plan = std::vector<OptionId>;

/// For each node, the options that it may take. The first is the one it has now.
using Candidates = std::vector<SmallVector<OptionId, 16>>;

/// A first plan, in which each node follows its operands and then its users, whatever that costs.
Plan followAnnotations(const Graph &graph, Catalog &catalog);

/// Every way to give `axes` other plain roles in `plan`, and then what neighbours need to match
/// each other without communication, grown forwards and backwards.
Candidates growCandidates(const Graph &graph, Catalog &catalog, const Plan &plan,
                          ArrayRef<int> axes);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PLAN_CANDIDATES_H
