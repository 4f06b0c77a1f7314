#include "dialect/AttentionOp.h"
#include "dialect/rules/Models.h"
#include "dialect/rules/Rule.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/STLExtras.h"

#include <cstdint>

namespace mlir::strew {

/// Whether the region only hides, scales or caps the score. A bias such as -1e9 may leave a row's
/// scores all alike, and so large that their log-sum-exp no longer tells how many there are.
static bool addsNoBias(AttentionOp op) {
  DenseSet<Value> unbiased{op.getBody()->getArgument(0)};
  auto isUnbiased = [&](Value value) {
    return unbiased.contains(value) || matchPattern(value, m_NegInfFloat());
  };
  for (Operation &step : op.getBody()->without_terminator()) {
    bool scales =
        isa<arith::MulFOp, arith::DivFOp>(step) && matchPattern(step.getOperand(1), m_Constant());
    if (scales || isa<math::TanhOp>(step)
            ? isUnbiased(step.getOperand(0))
            : isa<arith::SelectOp>(step) &&
                  llvm::all_of(step.getOperands().drop_front(), isUnbiased))
      unbiased.insert(step.getResult(0));
  }
  return isUnbiased(op.getBody()->back().getOperand(0));
}

Rule getAttentionRule(AttentionOp op) {
  Rule rule = getWholeRule(op);
  auto loops = static_cast<int>(op.getLoopCount());
  // After the loops, one that stands for the features of both products, and then those of each.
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
  rule.factors[loops].size =
      ShapedType::isDynamicShape({ofKeys, ofValues}) ? ShapedType::kDynamic : ofKeys + ofValues;
  rule.productLoops = loops + 1;

  // Ranks that divide the keys gather their log-sum-exps, by which each weighs its own result.
  auto keys = static_cast<int>(op.getKeyLoop());
  rule.factors[keys].kind = addsNoBias(op) ? Factor::Kind::Reduced : Factor::Kind::Whole;
  rule.tensors[rule.operandCount].combiner = Combiner::Sum;
  rule.summary = {keys, op.getScoreType(), 1};
  return rule;
}

} // namespace mlir::strew
