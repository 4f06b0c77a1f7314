// Runs the planner and the partitioner on a module. The passes are thin layers over this.

#ifndef STREW_TRANSFORMS_SHARD_H
#define STREW_TRANSFORMS_SHARD_H

#include "transforms/Passes.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir::strew {

LogicalResult shard(ModuleOp module, const SpmdOptions &options);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_SHARD_H
