#ifndef STREW_CONVERSION_FUSE_RAREOPS_H
#define STREW_CONVERSION_FUSE_RAREOPS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::strew {

/// Rewrites upstream ops that have no sharding rule, and so arrive whole, as ops that the back ends
/// know: tensor's gather and scatter, and scf's execute_region, index_switch and forall.
void expandRareOps(func::FuncOp function);

} // namespace mlir::strew

#endif // STREW_CONVERSION_FUSE_RAREOPS_H
