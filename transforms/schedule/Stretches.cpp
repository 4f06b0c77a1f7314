#include "transforms/schedule/Stretches.h"

#include "dialect/ExtensionOps.h"
#include "dialect/analysis/Walk.h"
#include "transforms/timeline/Work.h"

#include <utility>

namespace mlir::strew {

bool endsStretch(Operation *op) {
  return isControlFlow(op) || isa<BarrierOp, ExternalOp>(op) ||
         op->hasTrait<OpTrait::IsTerminator>();
}

SmallVector<Block *> findCommunicatingBlocks(func::FuncOp local) {
  llvm::SetVector<Block *> blocks;
  walkOutsideBodies(local, [&](CollectiveOpInterface op) { blocks.insert(op->getBlock()); });
  return blocks.takeVector();
}

std::vector<Stretch> findStretches(func::FuncOp local) {
  std::vector<Stretch> stretches;
  for (Block *block : findCommunicatingBlocks(local)) {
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
