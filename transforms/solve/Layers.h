// Ties repeated layers together, so that they are solved once.

#ifndef STREW_TRANSFORMS_SOLVE_LAYERS_H
#define STREW_TRANSFORMS_SOLVE_LAYERS_H

#include "transforms/plan/Candidates.h"
#include "transforms/plan/Catalog.h"
#include "transforms/plan/Formulation.h"
#include "transforms/plan/Graph.h"

#include <vector>

namespace mlir::strew {

/// A graph with the same nodes, in which one of each set of tied nodes has the weight and the nets
/// of them all. The others have no weight and no nets.
struct TiedGraph {
  Graph graph;
  /// One for each net.
  std::vector<Lifetime> lifetimes;
  /// For each node, the one that stands for it.
  std::vector<int> leaders;
  bool tiesAny = false;

  /// Gives each node its leader's option.
  Plan spread(const Plan &plan) const;
};

/// Small graphs are left as they are.
TiedGraph tieLayers(const Graph &graph, const Catalog &catalog);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_SOLVE_LAYERS_H
