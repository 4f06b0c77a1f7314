#include "transforms/solve/Layers.h"

#include "support/Repeats.h"
#include "transforms/solve/Lifetimes.h"

#include "llvm/ADT/STLExtras.h"

#include <cstddef>
#include <map>
#include <numeric>
#include <tuple>
#include <utility>
#include <vector>

namespace mlir::strew {

Plan TiedGraph::spread(const Plan &plan) const {
  Plan all;
  for (int leader : leaders)
    all.push_back(plan[leader]);
  return all;
}

static bool isInSignature(const Node &node) {
  return !node.slots.empty() && (node.slots.front().kind == Slot::Kind::Argument ||
                                 node.slots.front().kind == Slot::Kind::Result);
}

/// Any ties between nodes of one kind are sound, since they only narrow the choice. So the body is
/// matched by its sequence of kinds alone, and arguments and results by what they are attached to.
static std::vector<int> findLeaders(const Graph &graph, const Catalog &catalog) {
  constexpr size_t kFewestNodes = 200;
  constexpr size_t kShortestLayer = 4;
  std::vector<int> leaders(graph.nodes.size());
  std::iota(leaders.begin(), leaders.end(), 0);
  if (graph.nodes.size() < kFewestNodes)
    return leaders;
  std::vector<int> body;
  std::vector<size_t> kinds;
  for (auto [index, node] : llvm::enumerate(graph.nodes)) {
    if (!isInSignature(node)) {
      body.push_back(static_cast<int>(index));
      kinds.push_back(catalog.kind(body.back()));
    }
  }
  for (auto [start, period, count] : ::strew::findRepeats(kinds, kShortestLayer))
    for (size_t offset = period; offset < period * count; ++offset)
      leaders[body[start + offset]] = body[start + offset % period];

  std::map<std::tuple<int, int, int>, int> attached;
  auto attach = [&](int site, Port port) {
    if (isInSignature(graph.nodes[site]) && !isInSignature(graph.nodes[port.node]) &&
        leaders[site] == site)
      leaders[site] =
          attached.try_emplace({catalog.kind(site), leaders[port.node], port.tensor}, site)
              .first->second;
  };
  for (const Net &net : graph.nets) {
    if (!net.uses.empty())
      attach(net.source.node, net.uses.front());
    for (Port use : net.uses)
      if (graph.nodes[use.node].slots.size() == 1)
        attach(use.node, net.source);
  }
  for (int &leader : leaders)
    while (leaders[leader] != leader)
      leader = leaders[leader];
  return leaders;
}

TiedGraph tieLayers(const Graph &graph, const Catalog &catalog) {
  TiedGraph tied;
  tied.leaders = findLeaders(graph, catalog);
  tied.graph.nodes = graph.nodes;
  for (auto [index, node, leader] : llvm::enumerate(tied.graph.nodes, tied.leaders)) {
    if (std::cmp_not_equal(leader, index)) {
      tied.graph.nodes[leader].weight += std::exchange(node.weight, 0);
      tied.tiesAny = true;
    }
  }

  using End = std::pair<int, int>;
  auto endOf = [&](Port port) { return End(tied.leaders[port.node], port.tensor); };
  std::map<std::pair<End, std::vector<End>>, size_t> known;
  for (auto [net, life] : llvm::zip(graph.nets, getLifetimes(graph))) {
    // Tied uses need one sharding, and so share one redistribution.
    std::vector<End> uses;
    for (Port use : net.uses)
      if (!llvm::is_contained(uses, endOf(use)))
        uses.push_back(endOf(use));
    auto [entry, isNew] = known.try_emplace({endOf(net.source), uses}, tied.graph.nets.size());
    if (isNew) {
      Net &made = tied.graph.nets.emplace_back(
          Net{net.value, {tied.leaders[net.source.node], net.source.tensor}, {}, 0, true});
      for (auto [node, tensor] : uses)
        made.uses.push_back({node, tensor});
      tied.lifetimes.emplace_back().uses.resize(uses.size());
    }
    tied.graph.nets[entry->second].weight += net.weight;
    tied.graph.nets[entry->second].mayBeFetchedThrough &= net.mayBeFetchedThrough;
    Lifetime &all = tied.lifetimes[entry->second];
    llvm::append_range(all.source, life.source);
    llvm::append_range(all.wait, life.wait);
    llvm::append_range(all.result, life.result);
    llvm::append_range(all.beforeResult, life.beforeResult);
    if (uses.size() == 1 && net.uses.size() > 1) {
      llvm::append_range(all.uses.front(), life.shared);
      continue;
    }
    llvm::append_range(all.shared, life.shared);
    for (auto [use, spans] : llvm::zip(net.uses, life.uses))
      llvm::append_range(all.uses[llvm::find(uses, endOf(use)) - uses.begin()], spans);
  }
  return tied;
}

} // namespace mlir::strew
