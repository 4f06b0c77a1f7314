#include "dialect/analysis/Scatters.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/STLExtras.h"

namespace mlir::strew {

/// The condition without which every output keeps its value, or null.
static Value getHit(linalg::GenericOp op) {
  Value hit;
  for (auto [yielded, old] :
       llvm::zip(op.getBody()->back().getOperands(), op.getRegionOutputArgs())) {
    auto select = yielded.getDefiningOp<arith::SelectOp>();
    if (!select || select.getFalseValue() != old || (hit && hit != select.getCondition()))
      return nullptr;
    hit = select.getCondition();
  }
  return hit;
}

/// Whether the body learns nothing of the loop but through `index`, and each output runs along it.
static bool isAddressable(linalg::GenericOp op, linalg::IndexOp index) {
  unsigned loop = index.getDim();
  return index->getParentOp() == op && index->hasOneUse() &&
         llvm::all_of(op.getBody()->getOps<linalg::IndexOp>(),
                      [&](linalg::IndexOp other) {
                        return other == index || other.getDim() != loop || other->use_empty();
                      }) &&
         llvm::all_of(op->getOpOperands(), [&](OpOperand &operand) {
           return op.getMatchingIndexingMap(&operand).isFunctionOfDim(loop) ==
                  op.isDpsInit(&operand);
         });
}

SmallVector<AddressedLoop> getAddressedLoops(linalg::GenericOp op) {
  Value hit = op.hasPureTensorSemantics() ? getHit(op) : nullptr;
  if (!hit)
    return {};
  DenseSet<Value> running(llvm::from_range, op.getRegionOutputArgs());
  for (Operation &step : op.getBody()->without_terminator()) {
    if (step.getNumRegions() > 0 || !isMemoryEffectFree(&step))
      return {};
    if (llvm::any_of(step.getOperands(), [&](Value value) { return running.contains(value); }))
      running.insert_range(step.getResults());
  }
  if (running.contains(hit))
    return {};

  SmallVector<AddressedLoop> loops;
  for (SmallVector<Value> terms = {hit}; !terms.empty();) {
    Value term = terms.pop_back_val();
    if (term != hit && !term.hasOneUse())
      continue;
    if (auto both = term.getDefiningOp<arith::AndIOp>())
      terms.append({both.getLhs(), both.getRhs()});
    auto test = term.getDefiningOp<arith::CmpIOp>();
    if (!test || test.getPredicate() != arith::CmpIPredicate::eq)
      continue;
    for (unsigned side : {1, 0}) {
      auto index = test->getOperand(side).getDefiningOp<linalg::IndexOp>();
      if (index && isAddressable(op, index)) {
        loops.push_back({static_cast<unsigned>(index.getDim()), &test->getOpOperand(1 - side)});
        break;
      }
    }
  }
  return loops;
}

} // namespace mlir::strew
