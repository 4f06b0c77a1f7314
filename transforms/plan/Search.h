// Improves a plan in rounds. A round frees some mesh axes, lists each node's candidates and solves
// for all nodes at once, so work grows with the number of axes rather than with its power.

#ifndef STREW_TRANSFORMS_PLAN_SEARCH_H
#define STREW_TRANSFORMS_PLAN_SEARCH_H

#include "transforms/plan/Candidates.h"
#include "transforms/plan/Catalog.h"
#include "transforms/plan/Formulation.h"

#include <cstddef>
#include <limits>
#include <map>
#include <utility>
#include <vector>

namespace mlir::strew {

class Search {
public:
  Search(const Graph &graph, Catalog &catalog, Formulator &formulator, Plan start)
      : graph(graph), catalog(catalog), formulator(formulator), current(std::move(start)) {}

  /// Frees each axis in turn until none gains, and then each pair of them while the catalog has
  /// planned fewer than `mostRoutes`. That is a limit on work, so one input always gives one plan.
  void improve(ArrayRef<int> axes, size_t mostRoutes);

  /// One round. Tells whether it gained.
  bool improveJointly(ArrayRef<int> axes);

  /// From now on, each byte that is live at `step` costs this much more.
  void chargeMemory(int step, double secondsPerByte);

  /// Makes all those charges so many times as high.
  void scaleCharges(double factor);

  const Plan &plan() const { return current; }

private:
  void improveEachAxis(ArrayRef<int> axes);

  const Graph &graph;
  Catalog &catalog;
  Formulator &formulator;
  Plan current;
  double cost = std::numeric_limits<double>::infinity();
  std::map<int, double> charges;
};

/// The plan in which each node takes its chosen candidate.
Plan toPlan(const Candidates &candidates, ArrayRef<int> choices);

/// Chooses by cost over the whole graph. Annotations and recorded strategies hold, and an axis that
/// none of them uses stays replicated.
Plan propagate(const Graph &graph, Catalog &catalog, const CostModel &model);

std::vector<Strategy> getStrategies(const Catalog &catalog, const Plan &plan);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PLAN_SEARCH_H
