#include "transforms/plan/Catalog.h"
#include "dialect/rules/Routes.h"

#include "dialect/Elements.h"
#include "dialect/rules/Strategy.h"
#include "transforms/plan/Planner.h"

#include "llvm/ADT/STLExtras.h"

#include <optional>
#include <tuple>
#include <utility>
#include <vector>

namespace mlir::strew {

/// How often an optimizer such as AdamW reads or writes a parameter's size, with a kernel for each
/// of its operations.
constexpr double kUpdatePasses = 16;

static bool isPlain(const Placement &placement, const Mesh &mesh) {
  return placement.isShard() && !placement.isGrouped() && placement.unit == 1 &&
         placement.axis == mesh.axis(placement.axis.axis);
}

/// Under the identity rule, the roles that give the site's annotation with its open placements
/// taken from `roles`.
static Roles conform(const Node &site, Roles roles, const Mesh &mesh) {
  if (site.isPlain)
    llvm::erase_if(roles.placements, [&](const Placement &role) { return !isPlain(role, mesh); });
  if (!site.mayBePartial)
    roles = roles.withoutPartials();
  if (!site.pin)
    return roles;
  llvm::erase_if(roles.placements, [&](const Placement &role) {
    return llvm::none_of(site.pin->placements, [&](const Placement &open) {
      return open.isOpen() && open.axis.span() % role.axis.span() == 0 &&
             role.axis.stride % open.axis.stride == 0;
    });
  });
  for (Placement pinned : site.pin->placements) {
    if (pinned.isPartial())
      pinned.dim = static_cast<int>(
          llvm::find_if(site.rule->linearities,
                        [&](const Linearity &way) { return way.in == pinned.combiner; }) -
          site.rule->linearities.begin());
    if (!pinned.isOpen())
      roles.add(std::move(pinned));
  }
  return roles;
}

Catalog::Catalog(const Graph &graph, const CostModel &model) : model(model) {
  DenseMap<std::tuple<const Rule *, const Rule *, ShardingId, ShardingId, int>, int> known;
  for (const Node &node : graph.nodes) {
    ShardingId constraint = -1;
    if (node.pin || node.recorded)
      constraint = intern(node.pin ? *node.pin : node.recorded->roles);
    int traits = 0;
    for (bool trait : {node.op != nullptr, node.mayBePartial, node.isPlain, node.isTrained})
      traits = 2 * traits + (trait ? 1 : 0);
    auto [entry, isNew] =
        known.try_emplace({node.rule, node.priced, constraint,
                           node.recorded ? intern(node.recorded->partCuts) : -1, traits},
                          static_cast<int>(kinds.size()));
    kindOf.push_back(entry->second);
    if (!isNew)
      continue;
    kinds.push_back({&node, node.recorded || (node.pin && !node.pin->isOpen())});
    // Every rule lets its op run replicated, and the verifier has checked the pin.
    kinds.back().first = node.recorded ? addOption(entry->second, *node.recorded)
                                       : optionFor(entry->second, {}).value_or(0);
  }
}

ShardingId Catalog::intern(const Sharding &sharding) {
  auto [entry, isNew] = shardingIds.try_emplace(sharding, static_cast<int>(shardings.size()));
  if (isNew) {
    shardings.push_back(sharding);
    unusual.push_back(!llvm::all_of(
        sharding.placements, [&](const Placement &each) { return isPlain(each, model.mesh); }));
  }
  return entry->second;
}

OptionId Catalog::addOption(int kind, Strategy strategy) {
  Option &option = options.emplace_back();
  const Rule &rule = *kinds[kind].example->rule;
  option.seconds = model.opSeconds(rule, *kinds[kind].example->priced, strategy);
  for (const Sharding &sharding : strategy.shardings)
    option.shardings.push_back(intern(sharding));
  if (kinds[kind].example->isTrained)
    option.seconds += kUpdatePasses * bytes(rule.tensors.front().type, option.shardings.front()) /
                      model.hardware.memoryBandwidth;
  for (int tensor : llvm::seq(strategy.shifted.empty() ? 0 : rule.tensorCount()))
    if (std::optional<Transfer> shift = getShift(rule, strategy, tensor))
      option.exchanges |= !shift->axes.empty();
  // A gather of summaries is to be avoided like an exchange, but cannot take the place of one.
  option.exchanges |= model.avoidsImplicitCollectives &&
                      (getSummaryGather(rule, strategy) || routesRows(rule, strategy));
  if (rule.movesData)
    option.shiftSeconds = model.shiftSeconds(rule, strategy, rule.operandCount);
  option.strategy = std::move(strategy);
  return static_cast<int>(options.size()) - 1;
}

std::optional<OptionId> Catalog::optionFor(int kind, Roles roles) {
  const Node &node = *kinds[kind].example;
  if (!node.op)
    roles = conform(node, std::move(roles), model.mesh);
  std::pair key(kind, intern(roles));
  if (auto known = optionIds.find(key); known != optionIds.end())
    return known->second;
  std::optional<Strategy> strategy = applyRoles(*node.rule, std::move(roles));
  if (!strategy)
    return optionIds[key] = std::nullopt;
  std::pair canonical(kind, intern(strategy->roles));
  if (!optionIds.contains(canonical)) {
    // The IR records an op's strategy by its shardings, so they must lead back to it.
    bool isRecordable =
        !node.op || !isUnusual(canonical.second) || findStrategy(*node.rule, strategy->shardings);
    optionIds[canonical] =
        isRecordable ? std::optional(addOption(kind, std::move(*strategy))) : std::nullopt;
  }
  std::optional<OptionId> id = optionIds[canonical];
  return optionIds[key] = id;
}

std::optional<OptionId> Catalog::recutOption(int kind, OptionId id, int tensor,
                                             ShardingId sharding) {
  const Rule &rule = *kinds[kind].example->rule;
  if (options[id].shardings[tensor] == sharding)
    return id;
  std::optional<Strategy> strategy = recut(rule, options[id].strategy, tensor, shardings[sharding]);
  std::optional<OptionId> plain = strategy ? optionFor(kind, strategy->roles) : std::nullopt;
  if (!strategy || !plain)
    return std::nullopt;
  if (strategy->shardings == options[*plain].strategy.shardings)
    return plain;
  auto [entry, isNew] = recutIds.try_emplace({*plain, intern(strategy->partCuts)});
  if (isNew)
    if (std::optional<Strategy> recorded = findStrategy(rule, strategy->shardings))
      entry->second = addOption(kind, std::move(*recorded));
  return entry->second;
}

static void addIfNew(std::vector<OptionId> &ids, std::optional<OptionId> id) {
  if (id && !llvm::is_contained(ids, *id))
    ids.push_back(*id);
}

/// With parts and windows cut plainly, and then as in `base`.
std::vector<OptionId> Catalog::optionsFor(int kind, std::vector<Roles> all, OptionId base) {
  std::vector<OptionId> ids;
  for (Roles &roles : all)
    addIfNew(ids, optionFor(kind, std::move(roles)));
  const Rule &rule = *kinds[kind].example->rule;
  auto tensor = static_cast<int>(llvm::find_if(rule.tensors, mayRecut) - rule.tensors.begin());
  for (size_t index : llvm::seq(tensor < rule.tensorCount() ? ids.size() : 0)) {
    addIfNew(ids, recutOption(kind, ids[index], tensor, options[base].shardings[tensor]));
    for (const Sharding &routed : getRoutedShardings(rule, options[ids[index]].strategy, tensor))
      addIfNew(ids, recutOption(kind, ids[index], tensor, intern(routed)));
  }
  return ids;
}

ArrayRef<OptionId> Catalog::induce(Port port, ShardingId sharding, OptionId base) {
  auto [entry, isNew] = induced.try_emplace({base, port.tensor, sharding});
  if (!isNew)
    return entry->second;
  int kind = kindOf[port.node];
  const Rule &rule = *kinds[kind].example->rule;
  std::vector<Roles> all =
      induceRoles(rule, port.tensor, shardings[sharding], options[base].strategy.roles);
  if (mayRecut(rule.tensors[port.tensor])) {
    // Those come first that take the tensor just as it lies.
    auto take = [&](std::optional<OptionId> id) {
      id = id ? recutOption(kind, *id, port.tensor, sharding) : std::nullopt;
      if (id && options[*id].shardings[port.tensor] == sharding)
        addIfNew(entry->second, id);
    };
    for (const Roles &roles : all)
      take(optionFor(kind, toSpareFactors(rule, port.tensor, shardings[sharding], roles)));
    take(base);
  }
  for (OptionId id : optionsFor(kind, std::move(all), base))
    addIfNew(entry->second, id);
  return entry->second;
}

ArrayRef<OptionId> Catalog::vary(int node, OptionId base, int axis) {
  auto [entry, isNew] = varied.try_emplace({base, axis});
  if (isNew) {
    int kind = kindOf[node];
    entry->second = optionsFor(
        kind, varyRoles(*kinds[kind].example->rule, options[base].strategy, model.mesh.axis(axis)),
        base);
  }
  return entry->second;
}

Catalog::RouteSummary Catalog::route(RankedTensorType type, ShardingId from, ShardingId to) {
  if (from == to)
    return {};
  auto [entry, isNew] = routes.try_emplace({type, from, to});
  if (isNew) {
    Route way = planRoute(model, type, shardings[from], shardings[to]);
    entry->second = {way.seconds, llvm::any_of(way.transfers, [](const Transfer &transfer) {
                       return !transfer.axes.empty();
                     })};
  }
  return entry->second;
}

double Catalog::bytes(RankedTensorType type, ShardingId sharding) {
  auto [entry, isNew] = sizes.try_emplace({type, sharding});
  if (isNew)
    entry->second = localElements(shardings[sharding], type.getShape()) *
                    static_cast<double>(getElementBytes(
                        model.localElement(type.getElementType(), shardings[sharding])));
  return entry->second;
}

} // namespace mlir::strew
