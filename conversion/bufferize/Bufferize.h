#ifndef STREW_CONVERSION_BUFFERIZE_BUFFERIZE_H
#define STREW_CONVERSION_BUFFERIZE_BUFFERIZE_H

#include "dialect/analysis/HostOptions.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir::strew {

/// Fails, and says why, unless the module has partitioned functions of types that can be compiled.
LogicalResult checkLocalProgram(ModuleOp module);

/// `--strew-bufferize`: each partitioned function becomes a `strew_host.entry` with kernels of one
/// stage. Other functions are dropped.
LogicalResult bufferize(ModuleOp module, const HostOptions &options);

} // namespace mlir::strew

#endif // STREW_CONVERSION_BUFFERIZE_BUFFERIZE_H
