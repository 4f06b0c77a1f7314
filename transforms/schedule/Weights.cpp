#include "transforms/schedule/Weights.h"

#include "dialect/analysis/Structure.h"
#include "transforms/timeline/Work.h"

namespace mlir::strew {

SmallVector<Operation *> getPreparation(Value tensor) {
  constexpr size_t kMostSteps = 8;
  SmallVector<Operation *> steps;
  while (Operation *op = tensor.getDefiningOp()) {
    auto generic = dyn_cast<linalg::LinalgOp>(op);
    if (steps.size() == kMostSteps || op->getNumResults() != 1 ||
        !(generic ? isPointwise(generic)
                  : isa<CollectiveOpInterface>(op) || Work::viewedBy(op->getResult(0))))
      return {};
    SmallVector<Value> read = getReadTensors(op);
    if (read.size() != 1)
      return {};
    steps.push_back(op);
    tensor = read.front();
  }
  return isa<func::FuncOp>(tensor.getParentBlock()->getParentOp()) ? steps
                                                                   : SmallVector<Operation *>();
}

} // namespace mlir::strew
