#include "dialect/rules/Strategy.h"

#include "dialect/rules/Regions.h"
#include "layout/Ownership.h"
#include "layout/Refine.h"
#include "layout/Regroup.h"

#include "llvm/ADT/STLExtras.h"

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

namespace mlir::strew {

using ::strew::Range;
using ::strew::Shape;
using DimKind = DimRule::Kind;

/// The runs of a tensor's dimensions that follow one factor together.
static SmallVector<Range> getRuns(const TensorRule &tensor) {
  SmallVector<Range> runs;
  for (auto [index, dim] : llvm::enumerate(tensor.dims)) {
    if (dim.kind == DimKind::Digit && index > 0 && tensor.dims[index - 1] == dim)
      ++runs.back().size;
    else if (dim.factor != DimRule::kNone || dim.spare != DimRule::kNone)
      runs.push_back({static_cast<int64_t>(index), 1});
  }
  return runs;
}

static ArrayRef<int64_t> shapeOf(const TensorRule &tensor, Range run) {
  return tensor.type.getShape().slice(run.start, run.size);
}

static Cuts plain(Cuts cuts) {
  for (Placement &cut : cuts)
    cut = Placement::shard(cut.axis, cut.dim);
  return cuts;
}

static Cuts renumbered(Cuts cuts, int64_t dim) {
  for (Placement &cut : cuts)
    cut.dim = static_cast<int>(dim);
  return cuts;
}

static void addAll(Sharding &sharding, const Cuts &cuts, int64_t firstDim = 0) {
  for (Placement cut : cuts) {
    cut.dim += static_cast<int>(firstDim);
    sharding.add(std::move(cut));
  }
}

static bool isShifted(const Rule &rule, int factor, const Cuts &cuts) {
  for (const TensorRule &tensor : rule.tensors)
    for (auto [dim, size] : llvm::zip(tensor.dims, tensor.type.getShape()))
      if (dim.factor == factor &&
          (dim.kind == DimKind::Window ||
           (dim.kind == DimKind::Part &&
            (ShapedType::isDynamic(dim.offset) ||
             !restrictCuts(cuts, rule.factors[factor].size, {dim.offset, size})))))
        return true;
  return false;
}

static bool isPartOrWindow(const DimRule &dim) {
  return dim.kind == DimKind::Part || dim.kind == DimKind::Window;
}

DimRule Strategy::resolve(const DimRule &dim) const {
  return llvm::is_contained(shifted, dim.spare)
             ? DimRule{dim.spare, DimKind::Window, dim.offset, dim.window}
             : dim;
}

/// The cuts of a run of dimensions, numbered from 0, under the roles of `strategy`.
static std::optional<Cuts> cutsOfRun(const Rule &rule, const Strategy &strategy,
                                     const TensorRule &tensor, Range run) {
  DimRule dim = strategy.resolve(tensor.dims[run.start]);
  if (isPartOrWindow(dim) && strategy.shifts(dim))
    return renumbered(strategy.partCuts.cutsOf(dim.factor), 0);
  Cuts cuts = renumbered(strategy.roles.cutsOf(dim.factor), 0);
  if (dim.kind == DimKind::Direct || cuts.empty())
    return cuts;
  if (dim.kind == DimKind::Digit)
    return unflattenCuts(cuts, shapeOf(tensor, run));
  return restrictCuts(cuts, rule.factors[dim.factor].size, {dim.offset, shapeOf(tensor, run)[0]});
}

/// What `role` makes of a tensor's placement on its axis, if that is partial.
static std::optional<Combiner> partialUnder(const Rule &rule, int tensor, const Placement &role) {
  if (role.isShard()) {
    const TensorRule &described = rule.tensors[tensor];
    auto follows = [&](const DimRule &dim) { return dim.factor == role.dim; };
    bool isSummed = rule.factors[role.dim].kind == Factor::Kind::Reduced &&
                    llvm::none_of(described.dims, follows);
    return isSummed ? described.combiner : std::nullopt;
  }
  const Linearity &linearity = rule.linearities[role.dim];
  if (rule.isResult(tensor))
    return linearity.out;
  return llvm::is_contained(linearity.operands, tensor) ? std::optional(linearity.in)
                                                        : std::nullopt;
}

/// The canonical form of the shard roles, which are checked, with the partial ones as they are.
static std::optional<Roles> canonicalRoles(const Rule &rule, const Roles &roles) {
  Shape sizes;
  for (const Factor &factor : rule.factors)
    sizes.push_back(factor.size);
  Roles cuts = roles.withoutPartials();
  auto isManual = [&](const Placement &role) { return rule.manualAxes[role.axis.axis]; };
  llvm::erase_if(cuts.placements, isManual);
  if (whyInvalid(cuts, sizes))
    return std::nullopt;
  cuts = canonicalize(std::move(cuts), sizes);
  for (const Placement &cut : cuts.placements) {
    const Factor &factor = rule.factors[cut.dim];
    if (factor.kind == Factor::Kind::Whole || (factor.contiguous && cut.isGrouped()))
      return std::nullopt;
  }
  for (const Placement &role : roles.placements)
    if (role.isPartial() && !isManual(role))
      cuts.add(role);
  return cuts;
}

/// Works out the shardings from all else.
static std::optional<Strategy> complete(const Rule &rule, Strategy strategy) {
  strategy.shardings.clear();
  for (auto [index, tensor] : llvm::enumerate(rule.tensors)) {
    Sharding sharding;
    for (Range run : getRuns(tensor)) {
      std::optional<Cuts> cuts = cutsOfRun(rule, strategy, tensor, run);
      if (!cuts)
        return std::nullopt;
      addAll(sharding, *cuts, run.start);
    }
    for (const Placement &role : strategy.roles.placements)
      if (std::optional<Combiner> combiner = partialUnder(rule, static_cast<int>(index), role);
          combiner && !(rule.routing != Routing::None && sharding.uses(role.axis)))
        sharding.add(Placement::partial(role.axis, *combiner));
    std::optional<Sharding> whole = nestWithin(tensor, std::move(sharding));
    if (!whole)
      return std::nullopt;
    strategy.shardings.push_back(canonicalize(std::move(*whole), tensor.type.getShape()));
  }
  return strategy;
}

std::optional<Strategy> applyRoles(const Rule &rule, Roles roles) {
  Strategy strategy{std::move(roles)};
  std::optional<Roles> canonical = canonicalRoles(rule, strategy.roles);
  if (!canonical)
    return std::nullopt;
  strategy.roles = std::move(*canonical);
  for (const Placement &role : strategy.roles.placements) {
    if (role.isShard() && !llvm::is_contained(strategy.shifted, role.dim) &&
        isShifted(rule, role.dim, strategy.roles.cutsOf(role.dim))) {
      strategy.shifted.push_back(role.dim);
      addAll(strategy.partCuts, plain(strategy.roles.cutsOf(role.dim)));
    }
  }
  return complete(rule, std::move(strategy));
}

bool mayRecut(const TensorRule &tensor) {
  return llvm::any_of(tensor.dims, [](const DimRule &dim) {
    return isPartOrWindow(dim) || dim.spare != DimRule::kNone;
  });
}

static bool isGrouped(const Cuts &cuts) {
  return llvm::any_of(cuts, [](const Placement &cut) { return cut.isGrouped(); });
}

static bool usesOnlyAxesOf(const Cuts &cuts, const Cuts &others) {
  Axes axes = spanningAxes(Sharding{others}.shardAxes());
  return llvm::all_of(cuts, [&](const Placement &cut) {
    return llvm::any_of(axes, [&](const SubAxis &axis) {
      return axis.span() % cut.axis.span() == 0 && cut.axis.stride % axis.stride == 0;
    });
  });
}

std::optional<Strategy> recut(const Rule &rule, Strategy base, int tensor,
                              const Sharding &sharding) {
  for (auto [index, dim] : llvm::enumerate(rule.tensors[tensor].dims)) {
    bool hasSpare = dim.spare != DimRule::kNone;
    if (hasSpare ? base.roles.cuts(dim.factor) : !isPartOrWindow(dim) || !base.shifts(dim))
      continue;
    int factor = hasSpare ? dim.spare : dim.factor;
    Cuts cuts = renumbered(sharding.cutsOf(static_cast<int>(index)), factor);
    Cuts roles = base.roles.cutsOf(factor);
    if (!usesOnlyAxesOf(cuts, roles) ||
        (!cuts.empty() && dim.window != ::strew::Window{} && isGrouped(roles)))
      return std::nullopt;
    if (rule.routing != Routing::None && !llvm::all_of(cuts, [&](const Placement &cut) {
          return !cut.isGrouped() && llvm::is_contained(Sharding{roles}.shardAxes(), cut.axis);
        }))
      return std::nullopt;
    llvm::erase(base.shifted, factor);
    if (!hasSpare || !cuts.empty())
      base.shifted.push_back(factor);
    llvm::erase_if(base.partCuts.placements, [&](const Placement &p) { return p.cuts(factor); });
    addAll(base.partCuts, cuts);
  }
  return complete(rule, std::move(base));
}

Roles toSpareFactors(const Rule &rule, int tensor, const Sharding &sharding, Roles roles) {
  for (auto [index, dim] : llvm::enumerate(rule.tensors[tensor].dims)) {
    if (dim.spare == DimRule::kNone)
      continue;
    Sharding moved{plain(renumbered(sharding.cutsOf(static_cast<int>(index)), dim.spare))};
    llvm::erase_if(roles.placements, [&](const Placement &role) { return moved.uses(role.axis); });
    addAll(roles, moved.placements);
  }
  return roles;
}

/// The cuts of its factor, numbered 0, that could give a run of dimensions its cuts in `sharding`.
static SmallVector<Cuts, 2> cutsOfFactor(const Rule &rule, const TensorRule &tensor, Range run,
                                         const Sharding &sharding) {
  Cuts cuts;
  for (const Placement &cut : sharding.placements)
    if (cut.isShard() && cut.dim >= run.start && cut.dim < run.end())
      cuts.emplace_back(cut).dim -= static_cast<int>(run.start);
  if (!tensor.declared.isReplicated())
    cuts = cutsWithin(tensor.declared.cutsOf(static_cast<int>(run.start)), std::move(cuts));
  const DimRule &dim = tensor.dims[run.start];
  SmallVector<Cuts, 2> options;
  if (cuts.empty() || dim.factor == DimRule::kNone ||
      rule.factors[dim.factor].kind == Factor::Kind::Whole)
    return options;
  const Factor &factor = rule.factors[dim.factor];
  if (dim.kind == DimKind::Direct) {
    options.push_back(factor.contiguous && isGrouped(cuts) ? plain(cuts) : cuts);
  } else if (dim.kind == DimKind::Digit) {
    if (std::optional<Cuts> flat = flattenCuts(cuts, shapeOf(tensor, run)))
      options.push_back(*flat);
  } else {
    if (dim.kind == DimKind::Part && !factor.parts.empty())
      if (std::optional<Cuts> grouped = repeatCuts(cuts, factor.parts))
        options.push_back(*grouped);
    options.push_back(plain(cuts));
  }
  return options;
}

static bool touches(const Rule &rule, int tensor, const Placement &role) {
  return partialUnder(rule, tensor, role) ||
         (role.isShard() && llvm::any_of(rule.tensors[tensor].dims, [&](const DimRule &dim) {
            return dim.factor == role.dim;
          }));
}

static Placement passing(const Rule &rule, SubAxis axis, size_t linearity) {
  Placement role = Placement::partial(axis, rule.linearities[linearity].in);
  role.dim = static_cast<int>(linearity);
  return role;
}

/// The roles for `partial.axis` that make `tensor` so partial.
static Cuts rolesMakingPartial(const Rule &rule, int tensor, const Placement &partial) {
  Cuts roles;
  for (size_t linearity : llvm::seq(rule.linearities.size()))
    roles.push_back(passing(rule, partial.axis, linearity));
  for (size_t factor : llvm::seq(rule.factors.size()))
    roles.push_back(Placement::shard(partial.axis, static_cast<int>(factor)));
  llvm::erase_if(roles, [&](const Placement &role) {
    return partialUnder(rule, tensor, role) != partial.combiner;
  });
  return roles;
}

std::vector<Roles> induceRoles(const Rule &rule, int tensor, const Sharding &sharding,
                               const Roles &base) {
  constexpr size_t kMostOptions = 8;
  Roles kept = base;
  llvm::erase_if(kept.placements, [&](const Placement &role) {
    return sharding.uses(role.axis) || touches(rule, tensor, role);
  });
  std::vector<Roles> all{std::move(kept)};
  auto branch = [&](ArrayRef<Cuts> options) {
    if (options.empty())
      return;
    std::vector<Roles> next;
    for (const Roles &roles : all)
      for (const Cuts &option : options)
        if (next.size() < kMostOptions)
          addAll(next.emplace_back(roles), option);
    all = std::move(next);
  };

  const TensorRule &described = rule.tensors[tensor];
  for (Range run : getRuns(described)) {
    SmallVector<Cuts, 2> options = cutsOfFactor(rule, described, run, sharding);
    for (Cuts &option : options)
      option = renumbered(std::move(option), described.dims[run.start].factor);
    branch(options);
  }
  for (const Placement &partial : sharding.placements) {
    if (!partial.isPartial())
      continue;
    SmallVector<Cuts> options;
    for (const Placement &role : rolesMakingPartial(rule, tensor, partial))
      options.insert(llvm::is_contained(base.placements, role) ? options.begin() : options.end(),
                     {role});
    branch(options);
  }
  return all;
}

static Sharding without(Sharding sharding, const SubAxis &axis) {
  llvm::erase_if(sharding.placements, [&](const Placement &p) { return p.axis.overlaps(axis); });
  return sharding;
}

std::vector<Roles> varyRoles(const Rule &rule, const Strategy &base, const SubAxis &axis) {
  Roles rest = without(base.roles, axis);
  std::vector<Roles> all{rest};
  auto isWorthCutting = [](int64_t size) { return size > 1 || ShapedType::isDynamic(size); };
  for (auto [index, factor] : llvm::enumerate(rule.factors))
    if (factor.kind != Factor::Kind::Whole && isWorthCutting(factor.size))
      all.emplace_back(rest).add(Placement::shard(axis, static_cast<int>(index)));

  // A plain cut of a digit or a part is a grouped cut of its factor.
  for (auto [index, tensor] : llvm::enumerate(rule.tensors)) {
    if (llvm::all_of(tensor.dims, [](const DimRule &d) { return d.kind == DimKind::Direct; }))
      continue;
    Sharding others = without(base.shardings[index], axis);
    for (int dim = -1; dim < tensor.type.getRank(); ++dim) {
      Sharding varied = others;
      if (dim >= 0 && !isWorthCutting(tensor.type.getDimSize(dim)))
        continue;
      if (dim >= 0)
        varied.add(Placement::shard(axis, dim));
      if (!whyInvalid(varied, tensor.type.getShape()))
        llvm::append_range(all, induceRoles(rule, static_cast<int>(index), varied, rest));
    }
  }
  return all;
}

/// Takes each factor's cuts from the tensor that says most about them: a static size may have lost
/// a unit to canonicalisation, and a part or a window its groups.
static std::optional<Roles> readCuts(const Rule &rule, ArrayRef<Sharding> shardings) {
  std::vector<std::pair<int, Cuts>> best(rule.factors.size());
  for (auto [tensor, sharding] : llvm::zip(rule.tensors, shardings)) {
    for (Range run : getRuns(tensor)) {
      const DimRule &dim = tensor.dims[run.start];
      // On an axis that cuts the result, a dimension follows its spare factor.
      bool isSpared =
          dim.spare != DimRule::kNone &&
          llvm::any_of(sharding.cutsOf(static_cast<int>(run.start)), [&](const Placement &cut) {
            return shardings.back().withoutPartials().uses(cut.axis);
          });
      if (dim.factor == DimRule::kNone || isPartOrWindow(dim) || isSpared)
        continue;
      int merit = (dim.kind == DimKind::Direct ? 2 : 1) +
                  (ShapedType::isDynamicShape(shapeOf(tensor, run)) ? 2 : 0);
      if (merit <= best[dim.factor].first)
        continue;
      SmallVector<Cuts, 2> options = cutsOfFactor(rule, tensor, run, sharding);
      best[dim.factor] = {merit, options.empty() ? Cuts() : options.front()};
    }
  }
  Roles roles;
  for (auto [factor, found] : llvm::enumerate(best)) {
    if (llvm::any_of(found.second, [&](const Placement &cut) { return roles.uses(cut.axis); }))
      return std::nullopt;
    addAll(roles, found.second, static_cast<int64_t>(factor));
  }
  return roles;
}

static std::optional<Strategy> matchShardings(const Rule &rule, ArrayRef<Sharding> shardings) {
  std::optional<Roles> roles = readCuts(rule, shardings);
  if (!roles)
    return std::nullopt;
  Sharding result = shardings.empty() ? Sharding() : shardings.back();
  if (result.combiner()) {
    for (const Sharding &other : llvm::concat<const Sharding>(shardings, ArrayRef(*roles)))
      splitLike(result, rule.tensors.back().type.getShape(), other);
  }
  for (const SubAxis &axis : result.partialAxes()) {
    if (roles->uses(axis))
      continue;
    Linearity found{Combiner::Sum, result.combiner().value_or(Combiner::Sum)};
    for (int operand : llvm::seq(rule.operandCount)) {
      for (const Placement &placement : shardings[operand].placements) {
        if (placement.isPartial() && placement.axis.overlaps(axis)) {
          found.in = placement.combiner;
          found.operands.push_back(operand);
        }
      }
    }
    auto linearity = llvm::find(rule.linearities, found);
    if (linearity == rule.linearities.end())
      return std::nullopt;
    roles->add(passing(rule, axis, linearity - rule.linearities.begin()));
  }
  std::optional<Strategy> strategy = applyRoles(rule, std::move(*roles));
  for (int tensor : llvm::seq(rule.tensorCount()))
    if (strategy && strategy->shardings[tensor] != shardings[tensor])
      strategy = recut(rule, std::move(*strategy), tensor, shardings[tensor]);
  return strategy && llvm::equal(strategy->shardings, shardings) ? strategy : std::nullopt;
}

std::optional<Strategy> findStrategy(const Rule &rule, ArrayRef<Sharding> shardings) {
  std::optional<Strategy> strategy = matchShardings(rule, shardings);
  if (strategy || rule.unsafeLinearities.empty())
    return strategy;
  Rule inExactArithmetic = rule;
  llvm::append_range(inExactArithmetic.linearities, rule.unsafeLinearities);
  strategy = matchShardings(inExactArithmetic, shardings);
  if (!strategy)
    return std::nullopt;
  llvm::erase_if(strategy->roles.placements, [&](const Placement &role) {
    return role.isPartial() && std::cmp_greater_equal(role.dim, rule.linearities.size());
  });
  return complete(rule, std::move(*strategy));
}

std::optional<Transfer> getShift(const Rule &rule, const Strategy &strategy, int tensor) {
  const TensorRule &target = rule.tensors[tensor];
  auto moves = [&](const DimRule &given) {
    DimRule dim = strategy.resolve(given);
    return strategy.shifts(dim) && (rule.movesData || dim.kind == DimKind::Window);
  };
  if (rule.routing != Routing::None || rule.movesData != rule.isResult(tensor) ||
      llvm::none_of(target.dims, moves))
    return std::nullopt;
  ArrayRef<TensorRule> sources =
      rule.movesData ? ArrayRef(rule.tensors).take_front(rule.operandCount) : ArrayRef(target);
  Sharding unmoved = strategy.shardings[tensor];
  llvm::erase_if(unmoved.placements,
                 [&](const Placement &p) { return p.isShard() && moves(target.dims[p.dim]); });
  Transfer transfer =
      Transfer::of(CollectiveKind::Exchange, {}, unmoved, unmoved, target.type.getShape());
  transfer.sources.resize(sources.size(), transfer.sources.front());

  for (auto [index, given] : llvm::enumerate(target.dims)) {
    if (!moves(given))
      continue;
    DimRule dim = strategy.resolve(given);
    Cuts whole = renumbered(strategy.roles.cutsOf(dim.factor), static_cast<int64_t>(index));
    Cuts parts = renumbered(strategy.partCuts.cutsOf(dim.factor), static_cast<int64_t>(index));
    bool isPart = dim.kind == DimKind::Part;
    addAll(transfer.to, isPart ? parts : whole);
    addAll(transfer.from, isPart ? whole : parts);
    if (!rule.movesData)
      transfer.shape[index] = rule.factors[dim.factor].size;
    for (auto [source, moved] : llvm::zip(sources, transfer.sources)) {
      auto found = llvm::find_if(
          source.dims, [&](const DimRule &d) { return strategy.resolve(d).factor == dim.factor; });
      DimRule read = strategy.resolve(*found);
      moved.shape[index] = source.type.getDimSize(found - source.dims.begin());
      if (ShapedType::isDynamicShape({transfer.shape[index], moved.shape[index], read.offset}))
        moved.origin[index] = ShapedType::kDynamic;
      else
        moved.origin[index] =
            (read.kind == DimKind::Part ? read.offset : -read.offset) - (isPart ? dim.offset : 0);
      if (read.window != ::strew::Window{}) {
        transfer.windows.resize(target.dims.size());
        transfer.windows[index] = read.window;
      }
    }
  }
  transfer.to = canonicalize(std::move(transfer.to), transfer.shape);
  transfer.axes = exchangeAxes(transfer);
  return transfer;
}

std::optional<Transfer> getSummaryGather(const Rule &rule, const Strategy &strategy) {
  if (!rule.summary || !strategy.roles.cuts(rule.summary->factor))
    return std::nullopt;
  const TensorRule &result = rule.tensors.back();
  auto isSummarized = [&](size_t dim) { return result.dims[dim].factor == rule.summary->factor; };
  Sharding to = strategy.shardings.back();
  llvm::erase_if(to.placements, [&](const Placement &cut) { return isSummarized(cut.dim); });
  for (Placement &cut : to.placements)
    ++cut.dim;
  Sharding from = to;
  Axes axes = Sharding{strategy.roles.cutsOf(rule.summary->factor)}.shardAxes();
  for (const SubAxis &axis : axes)
    from.add(Placement::shard(axis, 0));
  Shape shape{groupSize(axes)};
  for (auto [dim, size] : llvm::enumerate(result.type.getShape()))
    shape.push_back(isSummarized(dim) ? 1 : size);
  shape.push_back(rule.summary->words);
  return Transfer::of(CollectiveKind::AllGather, spanningAxes(std::move(axes)), from, to, shape);
}

} // namespace mlir::strew
