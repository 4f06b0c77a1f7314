// Improves a plan in rounds. A round frees one mesh axis, or two, lists each node's candidates and
// solves for all nodes at once, so work grows with the number of axes rather than with its power.

#include "transforms/plan/Choice.h"

#include "transforms/plan/Candidates.h"
#include "transforms/plan/Catalog.h"
#include "transforms/plan/Solver.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SetVector.h"

#include <algorithm>
#include <cstddef>
#include <limits>
#include <map>
#include <memory>
#include <set>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

namespace mlir::strew {

using ::strew::ChoiceProblem;
using ::strew::CostMatrix;

namespace {

/// States candidates as a choice problem, with a variable for each node.
///
/// A value with several uses gets a further variable, its hub: the sharding to which it goes once
/// and from which its uses take it. A hub state may also stipulate that the source keeps its
/// present sharding; then each use takes the nearer of the two.
class Formulation {
public:
  Formulation(const Graph &graph, Catalog &catalog) : graph(graph), catalog(catalog) {}

  /// Gives the plan that the solver finds, and its price in seconds.
  std::pair<Plan, double> solve(const Candidates &candidates) {
    problem = {};
    start.assign(graph.nodes.size(), 0);
    for (auto [node, options] : llvm::zip(graph.nodes, candidates)) {
      std::vector<double> &costs = problem.costs.emplace_back();
      for (OptionId option : options)
        costs.push_back(node.weight * catalog.option(option).seconds);
    }
    for (const Net &net : graph.nets)
      addNet(net, candidates);
    std::vector<int> choices = ::strew::solve(problem, start);
    Plan plan;
    for (auto [options, choice] : llvm::zip(candidates, choices))
      plan.push_back(options[choice]);
    return {std::move(plan), problem.costOf(choices)};
  }

private:
  using List = const std::vector<ShardingId> *;
  enum class Leg : uint8_t { Direct, ToHub, FromHub };

  List intern(std::vector<ShardingId> shardings) {
    return &*lists.insert(std::move(shardings)).first;
  }

  List shardingsAt(Port port, const Candidates &candidates) {
    std::vector<ShardingId> shardings;
    shardings.reserve(candidates[port.node].size());
    for (OptionId option : candidates[port.node])
      shardings.push_back(catalog.option(option).shardings[port.tensor]);
    return intern(std::move(shardings));
  }

  /// A hub's states are its list twice: first those that stipulate the source's sharding `present`.
  std::shared_ptr<const CostMatrix> price(const Net &net, Leg leg, List from, List to,
                                          ShardingId present = 0, bool sourceIsFixed = false) {
    auto type = cast<RankedTensorType>(net.value.getType());
    std::shared_ptr<const CostMatrix> &known =
        matrices[{type.getAsOpaquePointer(), net.weight, leg, from, to, present, sourceIsFixed}];
    if (known)
      return known;
    constexpr double kForbidden = 1e30;
    size_t copies = sourceIsFixed ? 1 : 2;
    auto matrix = std::make_shared<CostMatrix>(from->size() * (leg == Leg::FromHub ? copies : 1),
                                               to->size() * (leg == Leg::ToHub ? copies : 1));
    for (size_t i : llvm::seq(matrix->rows)) {
      for (size_t j : llvm::seq(matrix->columns)) {
        ShardingId source = (*from)[i % from->size()];
        ShardingId target = (*to)[j % to->size()];
        double seconds = catalog.routeSeconds(type, source, target);
        if (leg == Leg::FromHub && i < from->size())
          seconds = std::min(seconds, catalog.routeSeconds(type, present, target));
        bool breaksStipulation = leg == Leg::ToHub && j < to->size() && source != present;
        matrix->row(i)[j] = breaksStipulation ? kForbidden : net.weight * seconds;
      }
    }
    return known = std::move(matrix);
  }

  void addNet(const Net &net, const Candidates &candidates) {
    if (net.uses.empty())
      return;
    List source = shardingsAt(net.source, candidates);
    auto needs =
        llvm::map_to_vector(net.uses, [&](Port use) { return shardingsAt(use, candidates); });
    bool sourceIsFixed = source->size() == 1;
    // From a replicated value, every use just slices.
    if (net.uses.size() == 1 ||
        (sourceIsFixed && catalog.sharding(source->front()).isReplicated())) {
      for (auto [use, need] : llvm::zip(net.uses, needs))
        problem.edges.push_back({net.source.node, use.node, price(net, Leg::Direct, source, need)});
      return;
    }
    llvm::SmallSetVector<ShardingId, 32> states(source->begin(), source->end());
    for (List need : needs)
      states.insert(need->begin(), need->end());
    List hub = intern({states.begin(), states.end()});
    int variable = static_cast<int>(problem.costs.size());
    size_t firstEdge = problem.edges.size();
    ShardingId present = source->front();
    problem.edges.push_back(
        {net.source.node, variable, price(net, Leg::ToHub, source, hub, present, sourceIsFixed)});
    for (auto [use, need] : llvm::zip(net.uses, needs))
      problem.edges.push_back(
          {variable, use.node, price(net, Leg::FromHub, hub, need, present, sourceIsFixed)});
    problem.costs.emplace_back(problem.edges[firstEdge].costs->columns);

    std::vector<double> now(problem.edges[firstEdge].costs->row(0).begin(),
                            problem.edges[firstEdge].costs->row(0).end());
    for (const ChoiceProblem::Edge &edge : llvm::drop_begin(problem.edges, firstEdge + 1))
      for (size_t state : llvm::seq(now.size()))
        now[state] += edge.costs->row(state)[0];
    start.push_back(static_cast<int>(llvm::min_element(now) - now.begin()));
  }

  const Graph &graph;
  Catalog &catalog;
  ChoiceProblem problem;
  std::vector<int> start;
  std::set<std::vector<ShardingId>> lists;
  std::map<std::tuple<const void *, double, Leg, List, List, ShardingId, bool>,
           std::shared_ptr<const CostMatrix>>
      matrices;
};

} // namespace

static SmallVector<int> getAnnotatedAxes(const Graph &graph) {
  llvm::SmallSetVector<int, 8> axes;
  for (const Node &node : graph.nodes)
    if (node.pin || node.recorded)
      for (const Placement &placement : (node.pin ? *node.pin : node.recorded->roles).placements)
        if (!placement.isOpen() && placement.axis.size > 1)
          axes.insert(placement.axis.axis);
  SmallVector<int> sorted(axes.begin(), axes.end());
  llvm::sort(sorted);
  return sorted;
}

std::vector<Strategy> chooseStrategies(const Graph &graph, const CostModel &model) {
  // Limits on work, not on time, so that one input always gives one plan.
  constexpr size_t kMostSweeps = 4;
  constexpr size_t kMostNodesForPairs = 400;
  constexpr size_t kMostRoutesForPairs = 150'000;

  Catalog catalog(graph, model);
  Formulation formulation(graph, catalog);
  Plan plan = followAnnotations(graph, catalog);
  double seconds = std::numeric_limits<double>::infinity();
  auto improve = [&](ArrayRef<int> axes) {
    double before = seconds;
    std::tie(plan, seconds) = formulation.solve(growCandidates(graph, catalog, plan, axes));
    return seconds < before * (1 - 1e-6);
  };

  SmallVector<int> axes = getAnnotatedAxes(graph);
  auto improveEachAxis = [&] {
    // One axis needs a second round only because candidates grow from the plan at hand.
    size_t needed = std::max<size_t>(axes.size(), 2);
    for (size_t round = 0, settled = 0; settled < needed && round < kMostSweeps * needed; ++round)
      settled = improve(axes[round % axes.size()]) ? 1 : settled + 1;
  };
  bool isOpen = llvm::any_of(llvm::seq(static_cast<int>(graph.nodes.size())),
                             [&](int node) { return !catalog.isFixed(node); });
  if (isOpen && !axes.empty()) {
    improveEachAxis();
    bool gained = false;
    for (size_t second = 1; second < axes.size(); ++second)
      for (size_t first = 0; first < second; ++first)
        if (graph.nodes.size() <= kMostNodesForPairs &&
            catalog.routesPlanned() <= kMostRoutesForPairs)
          gained |= improve({axes[first], axes[second]});
    if (gained)
      improveEachAxis();
  }

  std::vector<Strategy> strategies;
  for (OptionId option : plan)
    strategies.push_back(catalog.option(option).strategy);
  return strategies;
}

void recordStrategies(const Graph &graph, ArrayRef<Strategy> strategies) {
  func::FuncOp function = graph.function;
  Builder builder(function.getContext());
  std::unordered_map<Sharding, Attribute, ::strew::ShardingHash> known;
  auto toAttr = [&](const Sharding &sharding) {
    Attribute &attr = known[sharding];
    return attr ? attr : attr = ShardingAttr::from(graph.meshName, graph.mesh, sharding);
  };
  SmallVector<DictionaryAttr> arguments;
  SmallVector<DictionaryAttr> results;
  function.getAllArgAttrs(arguments);
  function.getAllResultAttrs(results);
  auto annotate = [&](DictionaryAttr &attributes, Attribute sharding) {
    NamedAttrList list(attributes);
    list.set(kShardingAttr, sharding);
    attributes = list.getDictionary(builder.getContext());
  };
  llvm::MapVector<std::pair<Operation *, StringRef>, SmallVector<Attribute>> lists;

  for (auto [node, strategy] : llvm::zip(graph.nodes, strategies)) {
    auto shardings = llvm::map_to_vector(strategy.shardings, toAttr);
    if (node.op) {
      ArrayRef<Attribute> all = shardings;
      int operands = node.rule->operandCount;
      node.op->setDiscardableAttr(kOperandShardingsAttr,
                                  builder.getArrayAttr(all.take_front(operands)));
      node.op->setDiscardableAttr(kResultShardingsAttr,
                                  builder.getArrayAttr(all.drop_front(operands)));
    }
    for (const Slot &slot : node.slots) {
      // An annotation with nothing left open stays as its author spelt it.
      bool isGiven = node.pin && !node.pin->isOpen();
      Attribute sharding = isGiven ? toAttr(*node.pin) : shardings.front();
      if (slot.kind == Slot::Kind::Argument)
        annotate(arguments[slot.index], sharding);
      else if (slot.kind == Slot::Kind::Result)
        annotate(results[slot.index], sharding);
      else if (slot.kind == Slot::Kind::Redistribute)
        cast<RedistributeOp>(slot.op).setShardingAttr(cast<ShardingAttr>(sharding));
      else
        lists[{slot.op,
               slot.kind == Slot::Kind::OperandList ? kOperandShardingsAttr : kResultShardingsAttr}]
            .push_back(sharding);
    }
  }
  for (auto &[key, list] : lists)
    key.first->setDiscardableAttr(key.second, builder.getArrayAttr(list));
  function.setAllArgAttrs(arguments);
  function.setAllResultAttrs(results);
}

} // namespace mlir::strew
