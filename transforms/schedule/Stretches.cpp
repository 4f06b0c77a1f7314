#include "transforms/schedule/Stretches.h"

#include "dialect/ExtensionOps.h"
#include "transforms/timeline/Work.h"

#include <utility>

namespace mlir::strew {

bool endsStretch(Operation *op) {
  return isControlFlow(op) || isa<BarrierOp, ExternalOp>(op) ||
         op->hasTrait<OpTrait::IsTerminator>();
}

std::vector<Stretch> findStretches(func::FuncOp local) {
  llvm::SetVector<Block *> blocks;
  local.walk([&](CollectiveOpInterface op) { blocks.insert(op->getBlock()); });
  std::vector<Stretch> stretches;
  for (Block *block : blocks) {
    std::vector<Operation *> ops;
    for (Operation &op : *block) {
      if (!endsStretch(&op))
        ops.push_back(&op);
      else if (Stretch stretch{std::exchange(ops, {}), &op};
               llvm::any_of(stretch.ops, communicates))
        stretches.push_back(std::move(stretch));
    }
  }
  return stretches;
}

SmallVector<Operation *> getMakers(Operation *op) {
  SmallVector<Operation *> makers;
  op->walk([&](Operation *user) {
    for (Value operand : user->getOperands())
      if (Operation *maker = operand.getDefiningOp(); maker && maker->getBlock() == op->getBlock())
        makers.push_back(maker);
  });
  return makers;
}

} // namespace mlir::strew
