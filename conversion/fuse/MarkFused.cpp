#include "conversion/fuse/Passes.h"
#include "dialect/analysis/Fusion.h"

namespace mlir::strew {

void markFusedOps(func::FuncOp function, const HostOptions &options) {
  for (Operation *op : chooseFusedOps(function, options))
    op->setAttr(kFusedAttr, UnitAttr::get(function.getContext()));
}

} // namespace mlir::strew
