#ifndef STREW_CONVERSION_BUFFERIZE_TOHOST_H
#define STREW_CONVERSION_BUFFERIZE_TOHOST_H

#include "conversion/fuse/HostOptions.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir::strew {

/// `--strew-to-host`: each partitioned function becomes a `strew_host.entry` with kernels of one
/// stage. Other functions are dropped.
LogicalResult convertToHost(ModuleOp module, const HostOptions &options);

} // namespace mlir::strew

#endif // STREW_CONVERSION_BUFFERIZE_TOHOST_H
