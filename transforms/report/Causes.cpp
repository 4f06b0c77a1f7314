// A collective joins a value that lies one way to a user that needs it another way. On each of its
// axes, both are followed through the ops that only pass them on, to whatever asked for them.

#include "transforms/report/Causes.h"

#include "dialect/AttentionOp.h"
#include "dialect/OrderedOps.h"
#include "dialect/Wording.h"
#include "dialect/analysis/Walk.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace mlir::strew {

static const Placement *placementOn(const Sharding &sharding, int axis) {
  auto found =
      llvm::find_if(sharding.placements, [&](const Placement &p) { return p.axis.axis == axis; });
  return found == sharding.placements.end() ? nullptr : &*found;
}

namespace {

class Explainer {
public:
  Explainer(const Graph &graph, ArrayRef<Strategy> strategies)
      : graph(graph), strategies(strategies), upstream(graph.nodes.size()),
        downstream(graph.nodes.size()) {
    for (const Net &net : graph.nets) {
      for (Port use : net.uses) {
        upstream[use.node].push_back({use, net.source});
        downstream[net.source.node].push_back({net.source, use});
      }
    }
  }

  Cause explain(CollectiveOpInterface collective, const Demand &demand) {
    if (!demand.tensor)
      return explainOp(demand.op);
    const Net &net = graph.nets[graph.netOf.at(demand.tensor)];
    auto users =
        llvm::filter_to_vector(net.uses, [&](Port use) { return at(use) == demand.sharding; });
    const Port *asking =
        llvm::find_if(users, [&](Port use) { return graph.nodes[use.node].isRedistribute(); });
    Port use = asking == users.end() ? users.front() : *asking;

    SmallVector<std::string> sentences;
    for (int axis : llvm::seq(graph.mesh.axisCount())) {
      StringRef axisName = graph.mesh.names[axis];
      if (llvm::any_of(collective.getAxes().getAsValueRange<StringAttr>(),
                       [&](StringRef part) { return part.split(':').first == axisName; }))
        sentences.push_back("on " + axisName.str() + ", " + whyHeld(net.source, axis) + ", but " +
                            whyNeeded(use, placementOn(at(net.source), axis), axis));
    }
    return {llvm::join(sentences, "; "), asking != users.end()};
  }

private:
  /// A node's own port, and the one at the other end of the net.
  using Link = std::pair<Port, Port>;

  const Sharding &at(Port port) const { return strategies[port.node].shardings[port.tensor]; }

  static std::string name(Operation *op) { return describeOp(op); }

  /// For a collective that an op includes.
  Cause explainOp(Operation *op) const {
    if (op->walk([](CollectiveOpInterface) { return WalkResult::interrupt(); }).wasInterrupted())
      return {"the program asks for it within a 'strew.local'", true};
    if (isa<AttentionOp>(op))
      return {name(op) + " has its keys divided, so ranks share the sums of their softmax"};
    if (isa<ScanOp>(op))
      return {name(op) + " runs along a divided dimension, so ranks pass their totals on"};
    auto node = graph.nodeOf.find(op);
    if (node != graph.nodeOf.end() && graph.nodes[node->second].rule->summary)
      return {name(op) + " searches a divided dimension, so ranks compare what they found"};
    if (node != graph.nodeOf.end() && graph.nodes[node->second].rule->routing != Routing::None)
      return {name(op) + " sends each row to the rank that needs it"};
    return {name(op) + " reads elements across the ranks' boundaries in a divided dimension"};
  }

  std::string name(int index) const {
    const Node &node = graph.nodes[index];
    if (node.slots.empty())
      return node.op ? name(node.op) : "a constant behind a barrier";
    const Slot &slot = node.slots.front();
    if (slot.kind == Slot::Kind::Result)
      return "result " + std::to_string(slot.index);
    if (slot.kind != Slot::Kind::Argument)
      return name(slot.op);
    StringRef given = getArgumentName(cast<func::FuncOp>(slot.op).getArgument(slot.index));
    return "argument " + (given.empty() ? std::to_string(slot.index) : "'" + given.str() + "'");
  }

  /// What the node's annotation says of `axis`, if it says anything.
  std::optional<std::string> annotation(int node, int axis) const {
    if (const Placement *edge = placementOn(graph.nodes[node].rule->tensors.back().declared, axis))
      return name(node) + " declares " + toString(*edge);
    const std::optional<Sharding> &pin = graph.nodes[node].pin;
    const Placement *placement = pin ? placementOn(*pin, axis) : nullptr;
    if (!pin || (placement && placement->isOpen()))
      return std::nullopt;
    return name(node) + (graph.nodes[node].isRedistribute() ? " asks for " : " is annotated ") +
           (placement ? toString(*placement) : "replicate");
  }

  /// The neighbour with which the node agrees on `axis` without communication.
  std::optional<int> agreeing(int node, int axis, bool goesUp) const {
    bool isDivided = placementOn(strategies[node].roles, axis) != nullptr;
    for (auto [own, other] : (goesUp ? upstream : downstream)[node]) {
      const Placement *ours = placementOn(at(own), axis);
      const Placement *theirs = placementOn(at(other), axis);
      // Only onwards, or a loop would be followed for ever.
      if ((goesUp ? other.node < node : other.node > node) &&
          (ours ? theirs && *ours == *theirs : !theirs && !isDivided))
        return other.node;
    }
    return std::nullopt;
  }

  /// The last node on the way from `node` through agreeing neighbours, up to an annotation.
  int follow(int node, int axis, bool goesUp) {
    SmallVector<int> path;
    while (!ends.contains({node, axis, goesUp})) {
      const std::optional<Sharding> &pin = graph.nodes[node].pin;
      const Placement *pinned = pin ? placementOn(*pin, axis) : nullptr;
      bool isGiven =
          (pin && !(pinned && pinned->isOpen())) || graph.nodes[node].rule->manualAxes[axis];
      std::optional<int> next = isGiven ? std::nullopt : agreeing(node, axis, goesUp);
      if (!next) {
        ends[{node, axis, goesUp}] = node;
        break;
      }
      path.push_back(std::exchange(node, *next));
    }
    int end = ends[{node, axis, goesUp}];
    for (int passed : path)
      ends[{passed, axis, goesUp}] = end;
    return end;
  }

  /// The annotation from which the node's role on `axis` comes, upstream or else downstream.
  std::optional<std::string> root(int node, int axis) {
    if (placementOn(strategies[node].roles, axis))
      if (std::optional<std::string> given = annotation(follow(node, axis, /*goesUp=*/true), axis))
        return given;
    return annotation(follow(node, axis, /*goesUp=*/false), axis);
  }

  std::string whyHeld(Port source, int axis) {
    const Placement *held = placementOn(at(source), axis);
    int node = source.node;
    std::string consequence;
    if (held && held->isPartial()) {
      // Back to the op that made it partial.
      for (std::optional<int> next = node; next; next = agreeing(node, axis, /*goesUp=*/true)) {
        node = *next;
        if (const Placement *role = placementOn(strategies[node].roles, axis);
            annotation(node, axis) || (role && role->isShard()))
          break;
      }
      if (graph.nodes[node].op)
        consequence = ", which leaves the result of " + name(node) + " partial";
    }
    if (std::optional<std::string> given = root(node, axis))
      return *given + consequence;
    int first = follow(node, axis, /*goesUp=*/true);
    return "the planner chose to divide " + name(first) +
           (first == node && !consequence.empty() ? ", which leaves its result partial"
                                                  : consequence);
  }

  std::string whyNeeded(Port use, const Placement *held, int axis) {
    const Node &user = graph.nodes[use.node];
    if (std::optional<std::string> given = annotation(use.node, axis))
      return *given;
    if (user.op && llvm::is_contained(graph.opsWithoutRule, user.op))
      return name(use.node) + " has no sharding rule";
    if (!user.op && !user.mayBePartial && held && held->isPartial())
      return name(use.node) + " has no annotation, so it may be sharded but not left partial";
    if (held && held->isPartial() &&
        llvm::none_of(user.rule->linearities, [&](const Linearity &way) {
          return way.in == held->combiner && llvm::is_contained(way.operands, use.tensor);
        }))
      return name(use.node) + " needs the reduced value";
    if (held && held->isShard()) {
      int factor = user.rule->tensors[use.tensor].dims[held->dim].factor;
      if (factor == DimRule::kNone || user.rule->factors[factor].kind == Factor::Kind::Whole)
        return name(use.node) + " needs dimension " + std::to_string(held->dim) + " whole";
    }
    const Placement *wanted = placementOn(at(use), axis);
    std::string need =
        name(use.node) + " takes it as " + (wanted ? toString(*wanted) : "replicate");
    std::optional<std::string> given = root(use.node, axis);
    return need + (given ? " because " + *given : ", because that gives the cheapest plan");
  }

  const Graph &graph;
  ArrayRef<Strategy> strategies;
  std::vector<SmallVector<Link, 2>> upstream;
  std::vector<SmallVector<Link, 2>> downstream;
  DenseMap<std::tuple<int, int, int>, int> ends;
};

} // namespace

Causes findCauses(const Graph &graph, ArrayRef<Strategy> strategies, const LocalFunction &local) {
  Explainer explainer(graph, strategies);
  Causes causes;
  walkOutsideBodies(local.function, [&](CollectiveOpInterface collective) {
    if (!collective.getAxes().empty())
      causes[collective] = explainer.explain(collective, local.demands.at(collective));
  });
  return causes;
}

} // namespace mlir::strew
