// What precedes all products is *light*, such as the count of a batch's labels. Where it mixes
// rows, it is computed for the whole batch.

#include "transforms/pipeline/BatchCuts.h"

#include "dialect/Wording.h"
#include "transforms/timeline/Work.h"

namespace mlir::strew {

bool isHeavy(Operation *op) {
  return op->walk([](Operation *inner) { return WalkResult(success(!multiplies(inner))); })
      .wasInterrupted();
}

namespace {

class BatchFollower {
public:
  explicit BatchFollower(const Graph &graph)
      : graph(graph), states(graph.nodes.size()), strategies(graph.nodes.size()) {
    for (const Net &net : graph.nets) {
      states[net.source.node].outputs.push_back(&net);
      for (Port use : net.uses)
        states[use.node].inputs.emplace_back(use.tensor, &net);
    }
  }

  FailureOr<std::vector<Strategy>> run(ArrayRef<Value> batched) && {
    for (Value argument : batched)
      states[graph.nets[graph.netOf.at(argument)].source.node].isSeed = true;
    for (int node : llvm::seq<int>(states.size()))
      if (failed(followInputs(node)))
        return failure();
    for (int node : llvm::reverse(llvm::seq<int>(states.size())))
      followUsers(node);
    return std::move(strategies);
  }

private:
  struct State {
    /// Each with the number of its tensor in the rule.
    SmallVector<std::pair<int, const Net *>> inputs;
    SmallVector<const Net *> outputs;
    bool isSeed = false;
    bool isLight = true;
    /// The op whose sum over the batch this node needs.
    Operation *sum = nullptr;
  };

  const Rule &ruleOf(int node) const { return *graph.nodes[node].rule; }
  Strategy whole(int node) const { return *applyRoles(ruleOf(node), {}); }
  const Sharding &shardingAt(Port port) const {
    return strategies[port.node].shardings[port.tensor];
  }

  /// Nothing for what is whole, combined, or made later in a loop.
  Sharding cutOf(const Net &net) const {
    return strategies[net.source.node].shardings.empty() ? Sharding()
                                                         : shardingAt(net.source).withoutPartials();
  }

  bool combines(int node, const Strategy &strategy) const {
    return llvm::any_of(llvm::drop_begin(strategy.shardings, ruleOf(node).operandCount),
                        [](const Sharding &each) { return each.combiner().has_value(); });
  }

  /// One that has this tensor so, and takes the inputs as they lie.
  std::optional<Strategy> findFitting(int node, int tensor, const Sharding &cut) const {
    for (Roles &roles : induceRoles(ruleOf(node), tensor, cut, {})) {
      std::optional<Strategy> strategy = applyRoles(ruleOf(node), std::move(roles));
      if (strategy && strategy->shardings[tensor] == cut && strategy->shifted.empty() &&
          !getSummaryGather(ruleOf(node), *strategy) &&
          llvm::all_of(states[node].inputs, [&](auto input) {
            const Sharding given = cutOf(*input.second);
            return given.isReplicated() || given == strategy->shardings[input.first];
          }))
        return strategy;
    }
    return std::nullopt;
  }

  static LogicalResult refuse(Operation *op, StringRef why) {
    const std::string name = nameOp(op->getLoc());
    return emitError(op->getLoc())
           << (name.empty() ? op->getName().getStringRef() : StringRef(name))
           << " mixes the batch's rows" << why << ", so microbatches would change the answer";
  }

  LogicalResult followInputs(int node) {
    State &state = states[node];
    Operation *op = graph.nodes[node].op;
    state.isLight = !op || !isHeavy(op);
    std::optional<Strategy> fitting;
    const Net *cutInput = nullptr;
    for (auto [tensor, net] : state.inputs) {
      state.isLight &= states[net->source.node].isLight;
      state.sum = state.sum ? state.sum : states[net->source.node].sum;
      if (const Sharding cut = cutOf(*net); !cut.isReplicated() && !fitting) {
        cutInput = net;
        fitting = findFitting(node, tensor, cut);
      }
    }
    if (state.isSeed)
      fitting = findFitting(node, 1, {{Placement::shard(graph.mesh.axis(0), 0)}});
    if (fitting && state.isLight && combines(node, *fitting))
      fitting.reset();
    if (fitting && state.sum)
      return refuse(state.sum, ", and each row needs its result");
    if (cutInput && !fitting && !state.isLight)
      return refuse(op ? op : *cutInput->value.user_begin(), "");
    strategies[node] = fitting ? std::move(*fitting) : whole(node);
    if (combines(node, strategies[node]))
      state.sum = op;
    return success();
  }

  /// Makes a light node whole if a user needs that, and cuts a whole one if all its users do.
  void followUsers(int node) {
    const State &state = states[node];
    const Node &own = graph.nodes[node];
    SmallVector<std::pair<int, const Sharding *>> needs;
    for (const Net *net : state.outputs)
      for (Port use : net->uses)
        needs.emplace_back(net->source.tensor, &shardingAt(use));
    auto isServedBy = [&](const Strategy &strategy) {
      return llvm::all_of(
          needs, [&](auto need) { return strategy.shardings[need.first] == *need.second; });
    };
    if (!strategies[node].roles.isReplicated()) {
      const bool isSignature =
          !own.slots.empty() && (state.isSeed || own.slots.front().kind == Slot::Kind::Result);
      if (state.isLight && (isSignature || !isServedBy(strategies[node])))
        strategies[node] = whole(node);
    } else if (own.op && !state.sum && !needs.empty() && !needs.front().second->isReplicated() &&
               !needs.front().second->combiner() && llvm::all_of(state.inputs, [&](auto input) {
                 return cutOf(*input.second).isReplicated();
               })) {
      std::optional<Strategy> cut = findFitting(node, needs.front().first, *needs.front().second);
      if (cut && isServedBy(*cut) && !combines(node, *cut))
        strategies[node] = std::move(*cut);
    }
  }

  const Graph &graph;
  std::vector<State> states;
  std::vector<Strategy> strategies;
};

} // namespace

FailureOr<std::vector<Strategy>> followBatch(const Graph &graph, ArrayRef<Value> batched) {
  return BatchFollower(graph).run(batched);
}

} // namespace mlir::strew
