#include "transforms/solve/Regather.h"

#include "dialect/Dialect.h"
#include "dialect/analysis/Products.h"
#include "dialect/rules/Rule.h"
#include "dialect/rules/Tensors.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/SetVector.h"

#include <utility>

namespace mlir::strew {

/// Whether a tensor may lie divided. Constants and what is made of them are made where needed.
static bool isStored(Value tensor) {
  SmallVector<Value> left{tensor};
  DenseSet<Operation *> seen;
  while (!left.empty()) {
    Operation *op = left.pop_back_val().getDefiningOp();
    if (!op || isProduct(op) || isa<RedistributeOp, scf::ForOp, scf::WhileOp, scf::IfOp>(op))
      return true;
    if (seen.insert(op).second)
      for (OpOperand *use : getTensorUses(op))
        left.push_back(use->get());
  }
  return false;
}

static Value behindBarrier(OpBuilder builder, Location loc, Value tensor) {
  return builder.create<BarrierOp>(loc, TypeRange(tensor.getType()), tensor, /*pause=*/false)
      .getResult(0);
}

static bool regatherInEachIteration(Region &body) {
  llvm::SetVector<Value> captured;
  getUsedValuesDefinedAbove(body, captured);
  captured.remove_if([](Value value) { return !isTensor(value) || !isStored(value); });
  for (Value tensor : captured) {
    Value own = behindBarrier(OpBuilder::atBlockBegin(&body.front()), body.getLoc(), tensor);
    tensor.replaceUsesWithIf(own, [&](OpOperand &use) {
      return use.getOwner() != own.getDefiningOp() &&
             body.isAncestor(use.getOwner()->getParentRegion());
    });
  }
  return !captured.empty();
}

bool regatherLate(func::FuncOp function) {
  bool changed = false;
  // For each tensor, how many products had run when it was last read.
  DenseMap<Value, int> lastRead;
  int products = 0;
  function.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (op->hasAttr(kResultShardingsAttr))
      return WalkResult::skip();
    if (isa<scf::ForOp, scf::WhileOp>(op))
      for (Region &body : op->getRegions())
        changed |= regatherInEachIteration(body);
    bool multiplies = isProduct(op);
    products += multiplies ? 1 : 0;
    for (OpOperand &use : op->getOpOperands()) {
      int &last = lastRead.try_emplace(use.get(), products).first->second;
      // Products in a row, such as those for Q, K and V, go on sharing.
      if (products - std::exchange(last, products) > 1 && multiplies &&
          use.getOperandNumber() < 2 && isStored(use.get())) {
        use.set(behindBarrier(OpBuilder(op), op->getLoc(), use.get()));
        changed = true;
      }
    }
    return isa<linalg::LinalgOp>(op) ? WalkResult::skip() : WalkResult::advance();
  });
  return changed;
}

} // namespace mlir::strew
