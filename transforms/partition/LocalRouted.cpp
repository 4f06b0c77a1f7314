// The local forms of ops that route rows (dialect/rules/Routes.h).

#include "dialect/Elements.h"
#include "dialect/IndexedOps.h"
#include "dialect/analysis/Scatters.h"
#include "dialect/rules/Routes.h"
#include "dialect/rules/Tensors.h"
#include "layout/Ownership.h"
#include "transforms/partition/LocalOp.h"
#include "transforms/partition/Router.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::strew {
namespace {

using Rows = Router::Rows;

/// Keeps the rows that a gradient needs from being those of the forward pass, which would then be
/// saved at their worst size.
constexpr StringLiteral kAgainAttr = "routing.again";

class RoutedLocalizer {
public:
  RoutedLocalizer(LocalBuilder &builder, const LocalOp &local)
      : b(builder), local(local), roles(local.strategy.roles), parts(local.strategy.partCuts),
        route(local.rule, local.strategy), size(local.sizeOf(route.factor)) {}

  /// Ranks that hold the same groups share their rows evenly.
  SmallVector<Value> routeRuns() {
    const OpFoldResult groups = local.sizes[2].front();
    Axes sharing = route.group;
    llvm::erase_if(sharing, [&](const SubAxis &axis) { return parts.uses(axis); });
    const IndexValue zero(0), one(1), ways(groupSize(sharing));
    auto rangeOf = [&](const RankIndexing &rank, const Sharding &cuts, OpFoldResult whole) {
      return Rows{b.at(rank.toGlobal(cuts, route.factor, whole, b.getIndexAttr(0))),
                  b.at(rank.localSize(cuts, route.factor, whole))};
    };
    // The first and the last group also take the rows that are in no run.
    auto startOf = [&](IndexValue group) {
      Value last = ifWithin(group - one, b.at(groups), group - one, IndexValue(-1)).materialize();
      const IndexValue end =
          b.at(toIndex(b.extractOrIdentity(bounds(0), last, last, Combiner::Sum)));
      return ifWithin(group, b.at(groups), minOf(maxOf(end, zero), b.at(size)),
                      ifWithin(group, one, zero, b.at(size)));
    };
    auto wanted = [&](const RankIndexing &rank) {
      const Rows own = rangeOf(rank, parts, groups);
      const IndexValue first = startOf(own.first), count = startOf(own.first + own.count) - first;
      IndexValue part = zero;
      for (const SubAxis &axis : sharing)
        part = part * IndexValue(axis.size) + rank.coordinate(axis);
      const IndexValue skipped = count * part / ways;
      return Rows{first + skipped, count * (part + one) / ways - skipped};
    };
    Router router(b, route.group, b.indexing().localSize(roles, route.factor, size));
    router.planByRanges([&](const RankIndexing &rank) { return rangeOf(rank, roles, size); },
                        wanted, (b.at(size) + ways - one) / ways, route.stays);

    SmallVector<Value> own;
    for (int which : llvm::seq(static_cast<int>(local.uses.size()) - 2)) {
      Type number = getElementTypeOrSelf(bounds(which));
      own.push_back(b.generateElements(
          b.indexing().localSize(parts, route.factor, groups), number, {},
          [&](ValueRange, ValueRange at) {
            Value group =
                b.at(b.indexing().toGlobal(parts, route.factor, groups, at[0])).materialize();
            Value row = toIndex(b.create<tensor::ExtractOp>(b.loc, bounds(which), group));
            return b.create<arith::IndexCastOp>(
                b.loc, number, (b.at(row) - wanted(b.indexing()).first).materialize());
          }));
    }
    for (auto [use, numbers] : llvm::zip(llvm::drop_begin(local.uses, 2), own))
      use->set(numbers);

    Value rows = router.send(local.uses[0]->get()), result = local.op->getResult(0);
    local.uses[0]->set(rows);
    const RankedTensorType type =
        b.localType(local.rule.tensors.back().type, local.resultSharding());
    if (isa<GroupedMatmulGradOp>(local.op)) {
      rows.getDefiningOp()->setAttr(kAgainAttr, b.getUnitAttr());
      local.uses[1]->set(router.send(local.uses[1]->get()));
      result.setType(type);
      return {result};
    }
    result.setType(type.clone({typeOf(rows).getDimSize(0), type.getDimSize(1)}));
    b.setInsertionPointAfter(local.op);
    return {castTensor(b, b.loc, router.sendBack(result), type)};
  }

  SmallVector<Value> routeLookups() {
    const int table = local.resultIndex() - 1;
    auto extract = cast<tensor::ExtractOp>(local.uses[table]->getOwner());
    const OpFoldResult tableRows = local.sizes[table].front();
    const RowNumber row = *RowNumber::find(generic(), extract.getIndices().front());
    Router router(b, route.group, b.indexing().localSize(roles, route.factor, size));
    Value numbers = computeNumbers(row, b.indexing().localSize(roles, route.factor, size));
    router.planByOwners(numbers, parts, route.factor, tableRows, mostOfMember(roles, size));
    Value answers = router.lookUp(extract.getTensor(), router.send(numbers), [&](Value number) {
      return b.at(b.indexing().toLocal(parts, route.factor, tableRows, number)).materialize();
    });
    local.uses[table]->set(router.sendBack(answers));

    // For the rest of localising, the table's rows follow the loop.
    b.setInsertionPoint(extract);
    auto step = b.create<linalg::IndexOp>(b.loc, route.factor);
    extract.getIndicesMutable()[0].set(step);
    Rule rule = local.rule;
    rule.tensors[table].dims.front() = {route.factor};
    b.setInsertionPoint(local.op);
    SmallVector<Value> results = localizeLinalg(b, {local.original, local.op, local.uses, rule,
                                                    local.strategy, local.sizes, local.shifter});
    b.setInsertionPoint(step);
    step.replaceAllUsesWith(router.placeOf(b.create<linalg::IndexOp>(b.loc, route.factor)));
    return results;
  }

  SmallVector<Value> routeUpdates() {
    const RowNumber row =
        *RowNumber::find(generic(), getAddressedLoops(generic()).front().position->get());
    const OpFoldResult updates = local.sizeOf(static_cast<int>(row.loop));
    const OpFoldResult given = b.indexing().localSize(parts, route.factor, updates);
    Router router(b, route.group, given);
    router.planByOwners(computeNumbers(row, given), roles, route.factor, size,
                        mostOfMember(parts, updates));
    for (auto [use, tensor] : llvm::zip(local.uses, local.rule.tensors))
      if (mayRecut(tensor))
        use->set(router.send(use->get()));
    return localizeLinalg(b, local);
  }

private:
  linalg::GenericOp generic() const { return cast<linalg::GenericOp>(local.op); }
  /// The ends, and then the starts.
  Value bounds(int which) const { return local.uses[2 + which]->get(); }
  Value toIndex(Value number) {
    return b.createOrFold<arith::IndexCastOp>(b.loc, b.getIndexType(), number);
  }

  IndexValue mostOfMember(const Sharding &cuts, OpFoldResult whole) {
    return b.at(
        b.indexing().ofMember(route.group, IndexValue(0)).localSize(cuts, route.factor, whole));
  }

  Value computeNumbers(const RowNumber &row, OpFoldResult count) {
    auto inputs = llvm::map_to_vector(row.inputs, [](OpOperand *input) { return input->get(); });
    return b.generateElements(count, b.getI64Type(), inputs, [&](ValueRange given, ValueRange at) {
      IRMapping mapping;
      for (auto [input, element] : llvm::zip_equal(row.inputs, given))
        mapping.map(generic().getMatchingBlockArgument(input), element);
      for (Operation *step : row.steps) {
        if (isa<linalg::IndexOp>(step))
          mapping.map(step->getResult(0),
                      b.at(b.indexing().toGlobal(roles, route.factor, size, at[0])).materialize());
        else
          b.clone(*step, mapping);
      }
      return b.create<arith::IndexCastOp>(b.loc, b.getI64Type(), mapping.lookup(row.number));
    });
  }

  LocalBuilder &b;
  const LocalOp &local;
  /// Both cut `route.factor`: the first as the op's loop, the second as the routed dimension.
  const Roles &roles;
  const Roles &parts;
  const RowRoute route;
  const OpFoldResult size;
};

} // namespace

SmallVector<Value> localizeRouted(LocalBuilder &builder, const LocalOp &local) {
  RoutedLocalizer localizer(builder, local);
  if (local.rule.routing == Routing::Runs)
    return localizer.routeRuns();
  return local.rule.routing == Routing::Lookups ? localizer.routeLookups()
                                                : localizer.routeUpdates();
}

} // namespace mlir::strew
