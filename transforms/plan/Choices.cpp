#include "transforms/plan/Choices.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/Support/FormatVariadic.h"

#include <set>
#include <string>
#include <utility>
#include <vector>

namespace mlir::strew {

/// Of the node, and of redistributing the tensors that it takes and gives.
static double secondsAround(int node, ArrayRef<const Net *> nets, const Graph &graph,
                            Catalog &catalog, const Plan &plan) {
  auto at = [&](Port port) { return catalog.option(plan[port.node]).shardings[port.tensor]; };
  double seconds = graph.nodes[node].weight * catalog.option(plan[node]).seconds;
  for (const Net *net : nets) {
    std::set<ShardingId> needs;
    RankedTensorType type = graph.pricedType(*net);
    for (Port use : net->uses)
      if (needs.insert(at(use)).second)
        seconds += net->weight * catalog.route(type, at(net->source), at(use)).seconds;
  }
  return seconds;
}

/// Such as `[shard(1)] [shard(0)] -> [partial(sum)]`.
static std::string spell(const Option &option, const Node &node, const Mesh &mesh) {
  std::string text;
  for (auto [tensor, sharding] : llvm::enumerate(option.strategy.shardings))
    text += (std::cmp_equal(tensor, node.rule->operandCount) ? "-> [" : "[") +
            toString(sharding, mesh) + "] ";
  return text;
}

void explainChoices(const Graph &graph, Catalog &catalog, const Plan &plan) {
  constexpr size_t kMostShown = 3;
  std::vector<llvm::SmallSetVector<const Net *, 4>> nets(plan.size());
  for (const Net &net : graph.nets) {
    nets[net.source.node].insert(&net);
    for (Port use : net.uses)
      nets[use.node].insert(&net);
  }
  Plan tried = plan;
  for (int index : llvm::seq(static_cast<int>(plan.size()))) {
    const Node &node = graph.nodes[index];
    if (!node.op || catalog.isFixed(index))
      continue;
    auto priced = [&](OptionId option) {
      tried[index] = option;
      return std::pair(1e6 * secondsAround(index, nets[index].getArrayRef(), graph, catalog, tried),
                       option);
    };
    std::set<std::pair<double, OptionId>> others;
    for (int axis : llvm::seq(graph.mesh.axisCount()))
      for (OptionId option : catalog.vary(index, plan[index], axis))
        if (option != plan[index])
          others.insert(priced(option));
    double own = priced(plan[index]).first;
    InFlightDiagnostic remark = emitRemark(node.op->getLoc());
    remark << llvm::formatv("{0}is chosen: {1:f2} us with the redistributions around it",
                            spell(catalog.option(plan[index]), node, graph.mesh), own);
    for (auto [price, option] : ArrayRef(llvm::to_vector(others)).take_front(kMostShown).vec())
      remark.attachNote() << llvm::formatv("{0}would take {1:f2} us",
                                           spell(catalog.option(option), node, graph.mesh), price);
  }
}

} // namespace mlir::strew
