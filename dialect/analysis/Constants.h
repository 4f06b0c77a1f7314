#ifndef STREW_DIALECT_ANALYSIS_CONSTANTS_H
#define STREW_DIALECT_ANALYSIS_CONSTANTS_H

#include "dialect/Dialect.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::strew {

/// The whole constant of which `op` takes a rank's part, if that is all that the rank needs of it.
/// The runtime then gives the rank only that part. Otherwise null.
inline arith::ConstantOp getShardedConstant(Operation *op) {
  auto slice = dyn_cast<LocalSliceOp>(op);
  auto constant = slice ? slice.getInput().getDefiningOp<arith::ConstantOp>() : nullptr;
  bool isSharded = constant && constant->hasOneUse() &&
                   !isa<SplatElementsAttr>(constant.getValue()) &&
                   llvm::all_of(slice.getFrom().getPlacements(), [](PlacementAttr placement) {
                     return placement.getKind() == PlacementKind::Replicate;
                   });
  return isSharded ? constant : nullptr;
}

} // namespace mlir::strew

#endif // STREW_DIALECT_ANALYSIS_CONSTANTS_H
