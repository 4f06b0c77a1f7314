// A function as the planner sees it. A *node* is whatever has a sharding to choose: an op, or a
// *site* such as an argument or a result. A *net* is a tensor, from the *port* of the node that
// makes it to those of the nodes that use it. For `return tanh(x @ w)`:
//
//   nodes   0: site %x   1: site %w   2: the product   3: tanh   4: site of the result
//   nets    %x: 0 -> 2   %w: 1 -> 2   %h: 2 -> 3       %y: 3 -> 4
//
// An annotation *pins* its site. A plan gives each node a strategy, and wherever the two ends of a
// net then differ, the tensor is redistributed.

#ifndef STREW_TRANSFORMS_PLAN_GRAPH_H
#define STREW_TRANSFORMS_PLAN_GRAPH_H

#include "dialect/Dialect.h"
#include "dialect/rules/Rule.h"
#include "dialect/rules/Strategy.h"
#include "transforms/plan/CostModel.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/DenseMap.h"

#include <cstdint>
#include <deque>
#include <optional>
#include <unordered_map>
#include <vector>

namespace mlir::strew {

/// Where the IR records the sharding of a site.
struct Slot {
  enum class Kind : uint8_t { Argument, Result, Redistribute, OperandList, ResultList };

  Kind kind;
  Operation *op;
  unsigned index = 0;

  /// Null if nothing is recorded.
  ShardingAttr read() const;
};

/// An op with its rule, or a site: a place where values must share one sharding, such as an
/// argument, a redistribution or what a loop carries. A site has the identity rule.
struct Node {
  const Rule *rule = nullptr;
  /// The same at typical sizes.
  const Rule *priced = nullptr;
  /// Null for a site.
  Operation *op = nullptr;
  /// How often it runs.
  double weight = 1;
  SmallVector<Slot, 1> slots;
  /// What a site's annotation asks for. It may have open placements.
  std::optional<Sharding> pin;
  /// Whether open placements may become partial, which those of the signature may not.
  bool mayBePartial = true;
  /// Whether open placements must become whole axes that cut in the usual way, or replicate.
  bool isPlain = false;
  /// Whether an optimizer will update this argument, which takes time for each byte of a piece.
  bool isTrained = false;
  /// The strategy that the IR records for an op.
  std::optional<Strategy> recorded;

  bool isRedistribute() const {
    return !slots.empty() && slots.front().kind == Slot::Kind::Redistribute;
  }
};

/// A tensor of a node's rule.
struct Port {
  int node;
  int tensor;
};

/// A tensor value, which is redistributed where it is defined, once for all uses that agree.
struct Net {
  Value value;
  Port source;
  SmallVector<Port, 2> uses;
  double weight = 1;
  /// Whether the exchange of its one user can do the work of its source's too.
  bool mayBeFetchedThrough = false;
};

class Graph {
public:
  /// Reports what in the function cannot be sharded.
  static FailureOr<Graph> build(func::FuncOp function, bool mayRouteRows = true);

  Graph() = default;
  Graph(Graph &&) = default;

  func::FuncOp function;
  FlatSymbolRefAttr meshName;
  Mesh mesh;
  /// Producers come before their users, except around loops.
  std::vector<Node> nodes;
  std::vector<Net> nets;
  DenseMap<Value, int> netOf;
  DenseMap<OpOperand *, Port> portOf;
  DenseMap<Operation *, int> nodeOf;
  /// Ops whose results depend on no tensor but constants. They are no nodes: each user gets its
  /// own, made with the sharding it needs, so they tie nothing together.
  DenseMap<Operation *, const Rule *> factories;
  std::vector<Operation *> opsWithoutRule;

  bool isFactory(Value value) const { return factories.contains(value.getDefiningOp()); }

  RankedTensorType pricedType(const Net &net) const {
    return nodes[net.source.node].priced->tensors[net.source.tensor].type;
  }

  /// The splits of single dimensions that annotations ask for.
  std::vector<Split> annotatedSplits() const;

  /// Equal rules get one address.
  const Rule *intern(Rule rule);

private:
  std::deque<Rule> rules;
  std::unordered_multimap<size_t, const Rule *> rulesByHash;
};

/// Whether strew partitions `function`: it has a body, is no local program yet, and is an entry.
bool isToBePartitioned(func::FuncOp function);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PLAN_GRAPH_H
