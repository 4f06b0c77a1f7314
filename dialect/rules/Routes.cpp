#include "dialect/rules/Routes.h"

#include "dialect/analysis/Scatters.h"
#include "dialect/rules/Tensors.h"
#include "layout/Ownership.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::strew {

std::optional<RowNumber> RowNumber::find(linalg::GenericOp op, Value number) {
  RowNumber found{number};
  llvm::SmallSetVector<unsigned, 2> loops;
  llvm::SetVector<Value> values;
  values.insert(number);
  for (size_t next = 0; next < values.size(); ++next) {
    Value value = values[next];
    if (isTensor(value))
      return std::nullopt;
    if (value.getParentBlock() != op.getBody())
      continue;
    if (auto argument = dyn_cast<BlockArgument>(value)) {
      OpOperand *input = op.getMatchingOpOperand(argument);
      const AffineMap map = op.getMatchingIndexingMap(input);
      if (op.isDpsInit(input) || map.getNumResults() != 1 || !map.isProjectedPermutation())
        return std::nullopt;
      loops.insert(map.getDimPosition(0));
      found.inputs.push_back(input);
      continue;
    }
    Operation *step = value.getDefiningOp();
    if (step->getNumRegions() > 0 || step->getNumResults() != 1)
      return std::nullopt;
    if (auto index = dyn_cast<linalg::IndexOp>(step))
      loops.insert(index.getDim());
    found.steps.push_back(step);
    values.insert_range(step->getOperands());
  }
  if (loops.size() != 1)
    return std::nullopt;
  found.loop = loops.front();
  llvm::sort(found.steps, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  return found;
}

static void addLookups(linalg::GenericOp op, OpOperand &table, Rule &rule) {
  auto extract = dyn_cast<tensor::ExtractOp>(table.getOwner());
  if (!extract || extract->getParentOp() != op || extract.getIndices().size() < 2)
    return;
  const std::optional<RowNumber> row = RowNumber::find(op, extract.getIndices().front());
  std::vector<DimRule> &dims = rule.tensors[rule.operandCount - 1].dims;
  if (!row || rule.factors[row->loop].kind != Factor::Kind::Parallel ||
      llvm::any_of(dims, [&](const DimRule &dim) { return std::cmp_equal(dim.factor, row->loop); }))
    return;
  dims.front().spare = static_cast<int>(row->loop);
  rule.routing = Routing::Lookups;
}

static void addUpdates(linalg::GenericOp op, const AddressedLoop &addressed, Rule &rule) {
  const std::optional<RowNumber> row = RowNumber::find(op, addressed.position->get());
  if (!row || op.getNumReductionLoops() != 1 || op.getNumLoops() < 3 ||
      op.getIteratorTypesArray()[row->loop] != utils::IteratorType::reduction ||
      llvm::any_of(op.getBody()->getOps<linalg::IndexOp>(),
                   [&](linalg::IndexOp index) { return index.getDim() == row->loop; }))
    return;
  auto isUpdates = [&](const DimRule &dim) { return std::cmp_equal(dim.factor, row->loop); };
  if (llvm::any_of(rule.tensors, [&](const TensorRule &tensor) {
        return !tensor.dims.empty() && llvm::any_of(llvm::drop_begin(tensor.dims), isUpdates);
      }))
    return;
  for (TensorRule &tensor : rule.tensors)
    if (!tensor.dims.empty() && isUpdates(tensor.dims.front()))
      tensor.dims.front().spare = static_cast<int>(addressed.loop);
  rule.routing = Routing::Updates;
}

void addRouting(Operation *op, Rule &rule) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (!generic || rule.summary || !llvm::all_of(generic.getIndexingMapsArray(), [](AffineMap map) {
        return map.isProjectedPermutation(/*allowZeroInResults=*/true);
      }))
    return;
  const SmallVector<OpOperand *> uses = getTensorUses(op);
  const size_t tables = llvm::count_if(uses, [&](OpOperand *use) { return use->getOwner() != op; });
  const SmallVector<AddressedLoop> addressed = getAddressedLoops(generic);
  if (tables == 1 && addressed.empty())
    addLookups(generic, *uses.back(), rule);
  else if (tables == 0 && addressed.size() == 1)
    addUpdates(generic, addressed.front(), rule);
}

void removeRouting(Rule &rule) {
  if (std::exchange(rule.routing, Routing::None) == Routing::None)
    return;
  for (auto &tensor : rule.tensors)
    for (auto &dim : tensor.dims)
      dim.spare = dim.kNone;
}

SmallVector<Sharding, 0> getRoutedShardings(const Rule &rule, const Strategy &strategy,
                                            int tensor) {
  SmallVector<Sharding, 0> shardings;
  if (rule.routing == Routing::None)
    return shardings;
  const Axes axes =
      Sharding{strategy.roles.cutsOf(rule.tensors[tensor].dims.front().spare)}.shardAxes();
  auto add = [&](ArrayRef<SubAxis> cut) {
    Sharding &sharding = shardings.emplace_back();
    for (const SubAxis &axis : cut)
      sharding.add(Placement::shard(axis, 0));
  };
  if (!axes.empty())
    add(axes);
  // Experts are often divided among fewer ranks than the tokens are.
  if (rule.routing == Routing::Runs && axes.size() > 1)
    llvm::for_each(axes, add);
  return shardings;
}

RowRoute::RowRoute(const Rule &rule, const Strategy &strategy)
    : factor(strategy.shifted.front()), group(strategy.partCuts.shardAxes()) {
  if (rule.routing != Routing::Runs)
    return;
  const Axes ofGroups = std::exchange(group, Sharding{strategy.roles.cutsOf(factor)}.shardAxes());
  stays = std::equal(ofGroups.begin(), ofGroups.end(), group.begin());
}

} // namespace mlir::strew
