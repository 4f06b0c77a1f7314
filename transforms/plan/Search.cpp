#include "transforms/plan/Search.h"

#include "llvm/ADT/STLExtras.h"

#include <algorithm>
#include <cstddef>
#include <limits>
#include <memory>
#include <set>
#include <utility>
#include <vector>

namespace mlir::strew {

using ::strew::ChoiceProblem;
using ::strew::CostMatrix;

Plan toPlan(const Candidates &candidates, ArrayRef<int> choices) {
  Plan plan;
  for (auto [options, choice] : llvm::zip(candidates, choices))
    plan.push_back(options[choice]);
  return plan;
}

std::vector<Strategy> getStrategies(const Catalog &catalog, const Plan &plan) {
  std::vector<Strategy> strategies;
  for (OptionId option : plan)
    strategies.push_back(catalog.option(option).strategy);
  return strategies;
}

void Search::chargeMemory(int step, double secondsPerByte) {
  charges[step] += secondsPerByte;
  cost = std::numeric_limits<double>::infinity();
}

void Search::scaleCharges(double factor) {
  for (auto &[step, charge] : charges)
    charge *= factor;
  cost = std::numeric_limits<double>::infinity();
}

bool Search::improveJointly(ArrayRef<int> axes) {
  Candidates candidates = growCandidates(graph, catalog, current, axes);
  auto [problem, start] = formulator.formulate(candidates);
  for (const ChoiceProblem::Load &load : problem.loads) {
    double rate = 0;
    for (auto [step, charge] : charges)
      rate += charge * load.timesAt(step);
    if (rate == 0)
      continue;
    auto costs = std::make_shared<CostMatrix>(*load.bytes.costs);
    for (double &amount : costs->values)
      amount *= rate;
    problem.edges.push_back({load.bytes.first, load.bytes.second, std::move(costs)});
  }
  std::vector<int> choices = ::strew::solve(problem, start);
  current = toPlan(candidates, choices);
  double before = std::exchange(cost, problem.costOf(choices));
  return cost < before * (1 - 1e-6);
}

void Search::improveEachAxis(ArrayRef<int> axes) {
  constexpr size_t kMostSweeps = 4;
  // One axis needs a second round only because candidates grow from the plan at hand.
  size_t needed = std::max<size_t>(axes.size(), 2);
  for (size_t round = 0, settled = 0; settled < needed && round < kMostSweeps * needed; ++round)
    settled = improveJointly(axes[round % axes.size()]) ? 1 : settled + 1;
}

void Search::improve(ArrayRef<int> axes, size_t mostRoutes) {
  if (axes.empty() || llvm::all_of(llvm::seq(static_cast<int>(graph.nodes.size())),
                                   [&](int node) { return catalog.isFixed(node); }))
    return;
  improveEachAxis(axes);
  bool gained = false;
  for (size_t second = 1; second < axes.size(); ++second)
    for (size_t first = 0; first < second; ++first)
      if (catalog.routesPlanned() < mostRoutes)
        gained |= improveJointly({axes[first], axes[second]});
  if (gained)
    improveEachAxis(axes);
}

static SmallVector<int> getAnnotatedAxes(const Graph &graph) {
  std::set<int> axes;
  auto add = [&](const Sharding &sharding) {
    for (const Placement &placement : sharding.placements)
      if (!placement.isOpen() && placement.axis.size > 1)
        axes.insert(placement.axis.axis);
  };
  for (const Node &node : graph.nodes) {
    add(node.rule->tensors.back().declared);
    if (node.pin)
      add(*node.pin);
    if (node.recorded)
      add(node.recorded->roles);
  }
  return {axes.begin(), axes.end()};
}

Plan propagate(const Graph &graph, Catalog &catalog, const CostModel &model) {
  constexpr size_t kMostNodesForPairs = 400;
  constexpr size_t kMostRoutes = 50'000;
  Formulator formulator(graph, catalog, model);
  Search search(graph, catalog, formulator, followAnnotations(graph, catalog));
  search.improve(getAnnotatedAxes(graph),
                 graph.nodes.size() <= kMostNodesForPairs ? kMostRoutes : 0);
  return search.plan();
}

} // namespace mlir::strew
