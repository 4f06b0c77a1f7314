#include "dialect/AttentionOp.h"
#include "dialect/attention/Scores.h"
#include "dialect/rules/Models.h"
#include "dialect/rules/Rule.h"

#include "llvm/ADT/STLExtras.h"

#include <cstdint>

namespace mlir::strew {

Rule getAttentionRule(AnyAttentionOp op) {
  Rule rule = getWholeRule(op);
  auto loops = static_cast<int>(op.getLoopCount());
  // After the loops, one that stands for the features of all products, and then those of each.
  rule.factors.resize(loops, {0});
  rule.factors.resize(loops + 3, {0, Factor::Kind::Whole});
  for (auto [tensor, map] : llvm::zip_equal(rule.tensors, op.getIndexingMaps())) {
    for (auto [dim, size, expr] :
         llvm::zip(tensor.dims, tensor.type.getShape(), map.getResults())) {
      auto loop = dyn_cast<AffineDimExpr>(expr);
      if (!loop)
        continue;
      dim.factor = static_cast<int>(loop.getPosition());
      dim.factor += dim.factor < loops ? 0 : 1;
      if (int64_t &known = rule.factors[dim.factor].size; ShapedType::isStatic(known))
        known = size;
    }
  }
  int64_t ofKeys = rule.factors[loops + 1].size, ofValues = rule.factors[loops + 2].size;
  // The gradient has five products, since it computes the scores again.
  int64_t overKeys = op.isGradient() ? 3 : 1, overValues = op.isGradient() ? 2 : 1;
  rule.factors[loops].size = ShapedType::isDynamicShape({ofKeys, ofValues})
                                 ? ShapedType::kDynamic
                                 : overKeys * ofKeys + overValues * ofValues;
  rule.productLoops = loops + 1;

  auto keys = static_cast<int>(op.getKeyLoop());
  rule.factors[keys].kind = addsBias(*op.getBody()) ? Factor::Kind::Whole : Factor::Kind::Reduced;
  if (op.isGradient()) {
    for (int loop : llvm::seq(keys))
      rule.factors[loop].kind = Factor::Kind::Reduced;
    for (TensorRule &grad : llvm::drop_begin(rule.tensors, rule.operandCount))
      grad.combiner = Combiner::Sum;
    return rule;
  }
  // Ranks that divide the keys gather their log-sum-exps, by which each weighs its own result.
  rule.tensors[rule.operandCount].combiner = Combiner::Sum;
  rule.summary = {keys, op.getScoreType(), 1};
  return rule;
}

} // namespace mlir::strew
