#include "dialect/rules/Rule.h"

#include "dialect/ExtensionOps.h"
#include "dialect/IndexedOps.h"
#include "dialect/Likely.h"
#include "dialect/rules/ArgReduction.h"
#include "dialect/rules/Models.h"
#include "dialect/rules/Regions.h"
#include "dialect/rules/ViewGroups.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>
#include <optional>

#include "dialect/rules/RuleInterface.cpp.inc"

namespace mlir::strew {

int Rule::addFactor(int64_t size, Factor::Kind kind) {
  factors.push_back({size, kind});
  return static_cast<int>(factors.size()) - 1;
}

int Rule::tie(int64_t dim, Factor::Kind kind) {
  int factor = addFactor(tensors.back().type.getDimSize(dim), kind);
  for (TensorRule &tensor : tensors) {
    tensor.dims[dim].factor = factor;
    if (tensor.type.isDynamicDim(dim))
      factors[factor].size = ShapedType::kDynamic;
  }
  return factor;
}

void Rule::passPartials() {
  auto operands = llvm::seq(operandCount);
  for (Combiner combiner : {Combiner::Sum, Combiner::Max, Combiner::Min, Combiner::Prod})
    linearities.push_back({combiner, combiner, {operands.begin(), operands.end()}});
}

llvm::hash_code hashRule(const Rule &rule) {
  llvm::hash_code hash = llvm::hash_combine(rule.factors.size(), rule.linearities.size());
  for (const TensorRule &tensor : rule.tensors) {
    uint64_t dims = 0;
    for (const DimRule &dim : tensor.dims)
      dims = dims * 31 + dim.factor + dim.offset;
    hash = llvm::hash_combine(hash, tensor.type, dims);
  }
  return hash;
}

SmallVector<OpOperand *> getTensorUses(Operation *op) {
  SmallVector<OpOperand *> uses;
  op->walk<WalkOrder::PreOrder>([&](Operation *user) {
    if (isa<tensor::DimOp, tensor::RankOp>(user))
      return;
    for (OpOperand &use : user->getOpOperands())
      if (isa<RankedTensorType>(use.get().getType()) &&
          (user == op || !op->isAncestor(use.get().getParentRegion()->getParentOp())))
        uses.push_back(&use);
  });
  return uses;
}

static void addTensor(Rule &rule, Type type) {
  if (auto tensor = dyn_cast<RankedTensorType>(type))
    rule.tensors.push_back({tensor, std::vector<DimRule>(tensor.getRank())});
}

Rule getWholeRule(Operation *op) {
  Rule rule;
  for (OpOperand *use : getTensorUses(op))
    addTensor(rule, use->get().getType());
  rule.operandCount = rule.tensorCount();
  for (Type type : op->getResultTypes())
    addTensor(rule, type);
  return rule;
}

Rule getIdentityRule(RankedTensorType type) {
  Rule rule;
  addTensor(rule, type);
  addTensor(rule, type);
  rule.operandCount = 1;
  for (int64_t dim : llvm::seq(type.getRank()))
    rule.tie(dim);
  for (TensorRule &tensor : rule.tensors)
    tensor.traffic = 0;
  rule.passPartials();
  return rule;
}

std::optional<Rule> getRule(Operation *op) {
  if (auto described = dyn_cast<ShardingRuleOpInterface>(op))
    return described.getShardingRule();
  if (auto einsum = dyn_cast<EinsumOp>(op))
    return getEinsumRule(einsum);
  if (auto attention = dyn_cast<AnyAttentionOp>(op))
    return getAttentionRule(attention);
  if (isa<GroupedMatmulOp, GroupedMatmulGradOp>(op))
    return getGroupedRule(op);
  if (auto structured = dyn_cast<linalg::LinalgOp>(op)) {
    std::optional<Rule> rule = getLinalgRule(structured);
    if (std::optional<ArgReduction> search = rule ? matchArgReduction(structured) : std::nullopt)
      search->letRanksDivide(*rule);
    return rule;
  }
  if (std::optional<Rule> ordered = getOrderedRule(op))
    return ordered;
  if (isa<CollectiveOpInterface, LocalSliceOp>(op))
    return getCollectiveRule(op);
  if (isa<ExternalOp>(op))
    return getWholeRule(op);
  if (auto call = dyn_cast<func::CallOp>(op))
    return getCallRule(call);
  std::optional<Rule> rule = getDataMovementRule(op);
  if (auto view = dyn_cast<ViewOp>(op); view && rule && op->hasAttr(kLikelyAttr))
    for (auto [input, result] : getPossiblyKeptDims(view))
      rule->tensors.front().dims[input] =
          rule->tensors.back().dims[result] = {rule->addFactor(ShapedType::kDynamic)};
  return rule;
}

} // namespace mlir::strew
