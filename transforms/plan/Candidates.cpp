#include "transforms/plan/Candidates.h"

#include "layout/Ownership.h"

#include "llvm/ADT/STLExtras.h"

#include <cstddef>
#include <deque>
#include <utility>
#include <vector>

namespace mlir::strew {
namespace {

/// A net at one of a node's tensors.
struct Attachment {
  int net;
  int tensor;
  bool isSource;
};

using Attachments = std::vector<SmallVector<Attachment, 4>>;

} // namespace

static Attachments getAttachments(const Graph &graph) {
  Attachments attachments(graph.nodes.size());
  for (auto [index, net] : llvm::enumerate(graph.nets)) {
    attachments[net.source.node].push_back({static_cast<int>(index), net.source.tensor, true});
    for (Port use : net.uses)
      attachments[use.node].push_back({static_cast<int>(index), use.tensor, false});
  }
  return attachments;
}

Plan followAnnotations(const Graph &graph, Catalog &catalog) {
  Attachments attachments = getAttachments(graph);
  auto nodes = llvm::seq(static_cast<int>(graph.nodes.size()));
  Plan plan(graph.nodes.size());
  for (int node : nodes)
    plan[node] = catalog.first(node);

  // Takes over a neighbour's shards on the axes that the node has no role for yet.
  auto follow = [&](Port port, Port neighbour) {
    const Strategy &own = catalog.option(plan[port.node]).strategy;
    Sharding wanted = own.shardings[port.tensor].withoutPartials();
    size_t before = wanted.placements.size();
    for (const Placement &cut :
         catalog.option(plan[neighbour.node]).strategy.shardings[neighbour.tensor].placements)
      if (cut.isShard() && !own.roles.uses(cut.axis))
        wanted.add(cut);
    if (wanted.placements.size() == before || catalog.isFixed(port.node) ||
        whyInvalid(wanted, graph.nodes[port.node].rule->tensors[port.tensor].type.getShape()))
      return;
    ArrayRef<OptionId> options = catalog.induce(port, catalog.intern(wanted), plan[port.node]);
    if (!options.empty())
      plan[port.node] = options.front();
  };
  for (int node : nodes)
    for (Attachment end : attachments[node])
      if (!end.isSource)
        follow({node, end.tensor}, graph.nets[end.net].source);
  for (int node : llvm::reverse(nodes))
    for (Attachment end : attachments[node])
      if (end.isSource)
        for (Port use : graph.nets[end.net].uses)
          follow({node, end.tensor}, use);
  return plan;
}

namespace {

class Growth {
public:
  Growth(const Graph &graph, Catalog &catalog, const Plan &plan)
      : graph(graph), catalog(catalog), plan(plan), attachments(getAttachments(graph)),
        candidates(plan.size()), offered(graph.nets.size()) {
    for (auto [list, option] : llvm::zip(candidates, plan))
      list.push_back(option);
  }

  Candidates run(ArrayRef<int> axes) {
    // Each budget bounds what one kind of growth adds to a node, nearest neighbours first.
    constexpr size_t kFollowed = 4;
    constexpr size_t kPartialsPerAxis = 5;
    constexpr size_t kRegroupedPerAxis = 3;
    spread(Reach::All, kFollowed);
    for (int node : llvm::seq(static_cast<int>(plan.size())))
      if (!catalog.isFixed(node) && graph.nodes[node].weight > 0)
        vary(node, axes);
    spread(Reach::Partial, kPartialsPerAxis * axes.size() * axes.size());
    spread(Reach::Regrouped, kRegroupedPerAxis * axes.size() * axes.size());
    return std::move(candidates);
  }

private:
  /// Which shardings travel. Plain ones need not once every node has its own variants.
  enum class Reach : uint8_t { All, Partial, Regrouped };

  void vary(int node, ArrayRef<int> axes) {
    SmallVector<OptionId, 16> bases{plan[node]};
    for (int axis : axes)
      for (size_t i : llvm::seq(bases.size()))
        for (OptionId option : catalog.vary(node, bases[i], axis))
          if (!llvm::is_contained(bases, option))
            bases.push_back(option);
    for (OptionId option : bases)
      if (!llvm::is_contained(candidates[node], option))
        candidates[node].push_back(option);
  }

  void offer(int node, OptionId option, Reach reach) {
    for (Attachment end : attachments[node]) {
      ShardingId sharding = catalog.option(option).shardings[end.tensor];
      if (reach != Reach::All) {
        bool isPartial = catalog.sharding(sharding).combiner().has_value();
        // A partial value arises upstream; asking a producer for one only hides a replicated one.
        if (!catalog.isUnusual(sharding) || isPartial != (reach == Reach::Partial) ||
            (isPartial && !end.isSource))
          continue;
      }
      if (llvm::is_contained(offered[end.net], sharding))
        continue;
      offered[end.net].push_back(sharding);
      queue.emplace_back(end.net, sharding);
    }
  }

  void spread(Reach reach, size_t budget) {
    std::vector<size_t> added(plan.size());
    for (auto &shardings : offered)
      shardings.clear();
    auto accept = [&](Port port, ShardingId sharding) {
      if (added[port.node] == budget || catalog.isFixed(port.node))
        return;
      for (OptionId option : catalog.induce(port, sharding, plan[port.node])) {
        if (added[port.node] == budget || llvm::is_contained(candidates[port.node], option) ||
            (reach != Reach::All && catalog.option(option).shardings[port.tensor] != sharding))
          continue;
        ++added[port.node];
        candidates[port.node].push_back(option);
        offer(port.node, option, reach);
      }
    };
    for (int node : llvm::seq(static_cast<int>(plan.size())))
      for (size_t i : llvm::seq(candidates[node].size()))
        offer(node, candidates[node][i], reach);
    for (; !queue.empty(); queue.pop_front()) {
      auto [net, sharding] = queue.front();
      accept(graph.nets[net].source, sharding);
      for (Port use : graph.nets[net].uses)
        accept(use, sharding);
    }
  }

  const Graph &graph;
  Catalog &catalog;
  const Plan &plan;
  Attachments attachments;
  Candidates candidates;
  std::vector<SmallVector<ShardingId, 12>> offered;
  std::deque<std::pair<int, ShardingId>> queue;
};

} // namespace

Candidates growCandidates(const Graph &graph, Catalog &catalog, const Plan &plan,
                          ArrayRef<int> axes) {
  return Growth(graph, catalog, plan).run(axes);
}

} // namespace mlir::strew
