// Numbers shardings and strategies, and remembers what is worked out about them. The 32 equal
// products of 32 layers are nodes of one *kind*, so each of their *options* (a strategy with its
// price) is made once, and so is the price of each redistribution. That keeps the search near
// linear.

#ifndef STREW_TRANSFORMS_PLAN_CATALOG_H
#define STREW_TRANSFORMS_PLAN_CATALOG_H

#include "transforms/plan/CostModel.h"
#include "transforms/plan/Graph.h"

#include "llvm/ADT/DenseMap.h"

#include <cstdint>
#include <deque>
#include <optional>
#include <tuple>
#include <unordered_map>
#include <vector>

namespace mlir::strew {

using ShardingId = int;
using OptionId = int;

/// A strategy that a node may take.
struct Option {
  Strategy strategy;
  SmallVector<ShardingId, 4> shardings;
  double seconds = 0;
  /// The part of `seconds` that the exchange of the result takes.
  double shiftSeconds = 0;
  /// Whether it includes an exchange between ranks.
  bool exchanges = false;
};

class Catalog {
public:
  Catalog(const Graph &graph, const CostModel &model);

  const Option &option(OptionId id) const { return options[id]; }
  const Sharding &sharding(ShardingId id) const { return shardings[id]; }
  ShardingId intern(const Sharding &sharding);

  /// Whether `varyRoles` alone would not come up with it.
  bool isUnusual(ShardingId id) const { return unusual[id]; }

  /// The node's option that replicates all that it is free to.
  OptionId first(int node) const { return kinds[kindOf[node]].first; }
  bool isFixed(int node) const { return kinds[kindOf[node]].isFixed; }

  /// The node's options for `induceRoles` and `varyRoles`. The lists stay valid.
  ArrayRef<OptionId> induce(Port port, ShardingId sharding, OptionId base);
  ArrayRef<OptionId> vary(int node, OptionId base, int axis);

  struct RouteSummary {
    double seconds = 0;
    bool communicates = false;
  };
  RouteSummary route(RankedTensorType type, ShardingId from, ShardingId to);

  /// Of the busiest rank's piece.
  double bytes(RankedTensorType type, ShardingId sharding);

  /// Nodes of one kind have the same options.
  int kind(int node) const { return kindOf[node]; }

  /// A measure of the work done so far that does not depend on the clock.
  size_t routesPlanned() const { return routes.size(); }

private:
  /// What nodes with the same options share.
  struct Kind {
    const Node *example = nullptr;
    bool isFixed = false;
    OptionId first = 0;
  };

  std::optional<OptionId> optionFor(int kind, Roles roles);
  OptionId addOption(int kind, Strategy strategy);
  std::optional<OptionId> recutOption(int kind, OptionId id, int tensor, ShardingId sharding);
  std::vector<OptionId> optionsFor(int kind, std::vector<Roles> all, OptionId base);

  const CostModel &model;
  std::vector<Kind> kinds;
  std::vector<int> kindOf;
  std::deque<Option> options;
  std::deque<Sharding> shardings;
  std::vector<bool> unusual;
  std::unordered_map<Sharding, ShardingId, ::strew::ShardingHash> shardingIds;
  /// By kind and roles.
  DenseMap<std::pair<int, ShardingId>, std::optional<OptionId>> optionIds;
  /// By the option that has the same roles and plain parts, and by the cuts of the parts.
  DenseMap<std::pair<OptionId, ShardingId>, std::optional<OptionId>> recutIds;
  DenseMap<std::tuple<OptionId, int, ShardingId>, std::vector<OptionId>> induced;
  DenseMap<std::pair<OptionId, int>, std::vector<OptionId>> varied;
  DenseMap<std::tuple<Type, ShardingId, ShardingId>, RouteSummary> routes;
  DenseMap<std::pair<Type, ShardingId>, double> sizes;
};

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PLAN_CATALOG_H
