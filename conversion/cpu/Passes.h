#ifndef STREW_CONVERSION_CPU_PASSES_H
#define STREW_CONVERSION_CPU_PASSES_H

#include "conversion/fuse/HostOptions.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir::strew {

HostOptions cpuHostOptions();

/// `--strew-tile-chains`: runs a product, the row-wise kernels on its result and the product that
/// follows a few rows at a time, so that attention's scores are never stored whole.
void tileChains(ModuleOp module);

/// `--strew-share-kernels`: shares each large kernel among the rank's threads.
void shareKernels(ModuleOp module);

/// `--strew-to-cpu`: from the local program to a planned host program with outlined kernels.
LogicalResult convertToCpu(ModuleOp module);

/// What a rank with one thread will really hold for a local function; 0 if it cannot be compiled.
int64_t heldBytesOnCpu(Operation *local);

/// `--strew-cpu-to-llvm`: from there to the LLVM dialect.
LogicalResult convertCpuToLlvm(ModuleOp module);

} // namespace mlir::strew

#endif // STREW_CONVERSION_CPU_PASSES_H
