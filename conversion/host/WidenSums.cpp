#include "conversion/fuse/Scatter.h"
#include "conversion/host/Passes.h"
#include "conversion/ir/Accumulators.h"
#include "conversion/ir/Strides.h"
#include "support/DeadOps.h"

namespace mlir::strew {

void widenSums(ModuleOp module) {
  module.walk([](host::StageOp stage) {
    if (stage.getReductions() == 0 || stage.scatters() || isMarkedScatter(stage))
      return;
    Indices sizes = stage.getLoopSizes();
    ArrayRef<OpFoldResult> reduced = ArrayRef(sizes).take_back(stage.getReductions());
    bool isLong =
        llvm::any_of(reduced, llvm::IsaPred<Value>) || estimate(reduced) > kMostShortTerms;
    if (widenAccumulators(*stage.getBody(), {.isLong = isLong, .includesExtrema = true}))
      removeDeadOps(stage);
  });
}

} // namespace mlir::strew
