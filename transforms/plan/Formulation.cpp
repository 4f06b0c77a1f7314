#include "transforms/plan/Formulation.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SetVector.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

namespace mlir::strew {

using ::strew::ChoiceProblem;
using ::strew::CostMatrix;

/// The price of a collective that is to be avoided.
constexpr double kPenaltySeconds = 1e3;

Formulator::List Formulator::intern(std::vector<ShardingId> shardings) {
  return &*lists.insert(std::move(shardings)).first;
}

Formulator::List Formulator::shardingsAt(Port port, const Candidates &candidates) {
  std::vector<ShardingId> shardings;
  shardings.reserve(candidates[port.node].size());
  for (OptionId option : candidates[port.node])
    shardings.push_back(catalog.option(option).shardings[port.tensor]);
  return intern(std::move(shardings));
}

double Formulator::measure(Measure what, RankedTensorType type, ShardingId from, ShardingId to) {
  if (what == Measure::SourceBytes || what == Measure::TargetBytes)
    return catalog.bytes(type, what == Measure::SourceBytes ? from : to);
  auto [seconds, communicates] = catalog.route(type, from, to);
  if (what == Measure::CopyBytes || what == Measure::CopiedBytes)
    return communicates ? catalog.bytes(type, what == Measure::CopyBytes ? to : from) : 0;
  if (what == Measure::WaitBytes)
    return std::min(catalog.bytes(type, from), catalog.bytes(type, communicates ? to : from));
  return seconds + (what == Measure::PenalizedSeconds && communicates ? kPenaltySeconds : 0);
}

Formulator::Matrix Formulator::tabulate(Measure what, const Net &net, const Leg &leg) {
  RankedTensorType type = graph.pricedType(net);
  bool isTime = what == Measure::Seconds || what == Measure::PenalizedSeconds;
  double weight = isTime ? net.weight : 1;
  Matrix &known = matrices[{what, type.getAsOpaquePointer(), weight, leg}];
  if (known)
    return known;
  size_t rows = leg.from->size();
  size_t columns = leg.to->size();
  size_t copies = leg.sourceIsFixed ? 1 : 2;
  auto matrix = std::make_shared<CostMatrix>(rows * (leg.fromHub ? copies : 1),
                                             columns * (leg.toHub ? copies : 1));
  for (size_t i : llvm::seq(rows)) {
    ShardingId source = (*leg.from)[i];
    for (size_t j : llvm::seq(columns)) {
      double amount = weight * measure(what, type, source, (*leg.to)[j]);
      matrix->row(matrix->rows - rows + i)[matrix->columns - columns + j] = amount;
      if (leg.fromHub)
        amount = std::min(amount, weight * measure(what, type, leg.present, (*leg.to)[j]));
      if (leg.toHub && isTime && source != leg.present)
        amount = ::strew::kForbidden;
      matrix->row(i)[j] = amount;
    }
  }
  return known = std::move(matrix);
}

void Formulator::addLoad(Measure what, const Net &net, int first, int second, const Leg &leg,
                         const Spans &spans) {
  if (!spans.empty())
    made.problem.loads.push_back({{first, second, tabulate(what, net, leg)}, spans});
}

void Formulator::addHub(const Net &net, const Lifetime &life, List source, ArrayRef<List> needs) {
  ChoiceProblem &problem = made.problem;
  llvm::SmallSetVector<ShardingId, 32> states(source->begin(), source->end());
  for (List need : needs)
    states.insert(need->begin(), need->end());
  List hub = intern({states.begin(), states.end()});
  auto variable = static_cast<int>(problem.costs.size());

  Leg in{source, hub, /*fromHub=*/false, /*toHub=*/true, source->front(), source->size() == 1};
  Matrix first = tabulate(Measure::Seconds, net, in);
  problem.edges.push_back({net.source.node, variable, first});
  problem.costs.emplace_back(first->columns);
  addLoad(Measure::CopyBytes, net, net.source.node, variable, in, life.shared);
  std::vector<double> now(first->row(0).begin(), first->row(0).end());
  for (auto [index, use, need] : llvm::enumerate(net.uses, needs)) {
    Leg out{hub, need, /*fromHub=*/true, /*toHub=*/false, in.present, in.sourceIsFixed};
    problem.edges.push_back({variable, use.node, tabulate(Measure::Seconds, net, out)});
    if (!life.uses.empty())
      addLoad(Measure::CopyBytes, net, variable, use.node, out, life.uses[index]);
    for (size_t state : llvm::seq(now.size()))
      now[state] += problem.edges.back().costs->row(state)[0];
  }
  made.start.push_back(static_cast<int>(llvm::min_element(now) - now.begin()));
}

void Formulator::addNet(const Net &net, const Lifetime &life, const Candidates &candidates) {
  int node = net.source.node;
  List source = shardingsAt(net.source, candidates);
  if (!life.source.empty())
    addLoad(Measure::SourceBytes, net, node, node, {source, intern({0})}, life.source);
  auto needs =
      llvm::map_to_vector(net.uses, [&](Port use) { return shardingsAt(use, candidates); });
  // From a replicated value, every use just slices.
  bool isAtHand = source->size() == 1 && catalog.sharding(source->front()).isReplicated();
  if (net.uses.size() > 1 && !isAtHand && !model.avoidsImplicitCollectives)
    return addHub(net, life, source, needs);
  for (auto [index, use, need] : llvm::enumerate(net.uses, needs)) {
    bool isAvoided = model.avoidsImplicitCollectives && !graph.nodes[use.node].isRedistribute();
    Leg leg{source, need};
    made.problem.edges.push_back(
        {node, use.node,
         tabulate(isAvoided ? Measure::PenalizedSeconds : Measure::Seconds, net, leg)});
    if (life.uses.empty())
      continue;
    addLoad(Measure::TargetBytes, net, node, use.node, leg, life.result);
    addLoad(Measure::CopiedBytes, net, node, use.node, leg, life.beforeResult);
    addLoad(Measure::WaitBytes, net, node, use.node, leg, life.wait);
    addLoad(Measure::CopyBytes, net, node, use.node, leg, life.uses[index]);
  }
}

/// Moves the price of the source's exchange to an edge, where it is waived if the user's exchange
/// takes its place.
void Formulator::addFetch(const Net &net, const Candidates &candidates) {
  Port use = net.uses.front();
  ArrayRef<OptionId> sources = candidates[net.source.node];
  ArrayRef<OptionId> users = candidates[use.node];
  if (llvm::none_of(sources, [&](OptionId id) { return catalog.option(id).shiftSeconds > 0; }) ||
      llvm::none_of(users, [&](OptionId id) { return catalog.option(id).exchanges; }))
    return;
  for (auto [cost, id] : llvm::zip(made.problem.costs[net.source.node], sources))
    cost = std::max(cost - net.weight * catalog.option(id).shiftSeconds, 0.0);
  Matrix &known = fetches[{sources.vec(), users.vec(), use.tensor, net.weight}];
  if (!known) {
    auto matrix = std::make_shared<CostMatrix>(sources.size(), users.size());
    for (auto [row, id] : llvm::enumerate(sources)) {
      const Option &source = catalog.option(id);
      for (auto [cost, user] : llvm::zip(matrix->row(row), users))
        if (!catalog.option(user).exchanges ||
            catalog.option(user).shardings[use.tensor] != source.shardings[net.source.tensor])
          cost = net.weight * source.shiftSeconds;
    }
    known = std::move(matrix);
  }
  made.problem.edges.push_back({net.source.node, use.node, known});
}

Formulation Formulator::formulate(const Candidates &candidates) {
  made.start.assign(graph.nodes.size(), 0);
  for (auto [node, options] : llvm::zip(graph.nodes, candidates)) {
    std::vector<double> &costs = made.problem.costs.emplace_back();
    costs.reserve(options.size());
    for (OptionId id : options) {
      const Option &option = catalog.option(id);
      bool isAvoided = option.exchanges && model.avoidsImplicitCollectives;
      costs.push_back(node.weight * (option.seconds + (isAvoided ? kPenaltySeconds : 0)));
    }
  }
  const Lifetime none;
  for (auto [index, net] : llvm::enumerate(graph.nets)) {
    addNet(net, lifetimes.empty() ? none : lifetimes[index], candidates);
    if (net.mayBeFetchedThrough)
      addFetch(net, candidates);
  }
  return std::exchange(made, {});
}

} // namespace mlir::strew
