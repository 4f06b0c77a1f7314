#include "transforms/solve/Lifetimes.h"

#include "llvm/ADT/STLExtras.h"

#include <algorithm>
#include <vector>

namespace mlir::strew {

static bool has(const Node &node, Slot::Kind kind) {
  return llvm::any_of(node.slots, [&](const Slot &slot) { return slot.kind == kind; });
}

/// Whether the node's result is its operand's buffer.
static bool isView(const Node &node) { return node.rule->tensors.back().traffic == 0; }

std::vector<Lifetime> getLifetimes(const Graph &graph) {
  auto end = static_cast<int>(graph.nodes.size());
  std::vector<Lifetime> lifetimes(graph.nets.size());
  std::vector<bool> isCounted(graph.nodes.size());
  for (auto [net, life] : llvm::zip(graph.nets, lifetimes)) {
    const Node &source = graph.nodes[net.source.node];
    int born = net.source.node;
    int first = end;
    int last = born;
    bool isReturned = false;
    for (Port use : net.uses) {
      const Node &user = graph.nodes[use.node];
      // What a loop yields goes to a node before it.
      int step = std::max(use.node, born);
      if (has(user, Slot::Kind::Result)) {
        isReturned = true;
        life.uses.emplace_back();
        continue;
      }
      life.uses.push_back({{step, step}});
      first = std::min(first, step);
      last = std::max(last, step);
    }
    if (net.uses.size() > 1 && first <= last)
      life.shared = {{first, last}};

    if (has(source, Slot::Kind::Argument)) {
      // What passes a barrier is still the argument's buffer.
      if (!isCounted[born])
        life.source = {{0, end}};
      isCounted[born] = true;
      continue;
    }
    int start = isView(source) ? born + 1 : born;
    bool waits = net.uses.size() == 1;
    if (isReturned && waits) {
      // The caller's buffer is there from the start, and an aliased one is the argument's.
      if (!has(graph.nodes[net.uses.front().node], Slot::Kind::Argument))
        life.result = {{0, end}};
      life.beforeResult = {{born, born}};
      continue;
    }
    if (int until = waits ? born : (isReturned ? end : last); start <= until)
      life.source = {{isReturned ? 0 : start, until}};
    if (waits && born < last)
      life.wait = {{born + 1, last}};
  }
  return lifetimes;
}

} // namespace mlir::strew
