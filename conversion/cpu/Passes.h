#ifndef STREW_CONVERSION_CPU_PASSES_H
#define STREW_CONVERSION_CPU_PASSES_H

#include "mlir/IR/BuiltinOps.h"

namespace mlir::strew {

/// `--strew-tile-chains`: runs a product, the row-wise kernels on its result and the product that
/// follows a few rows at a time, so that attention's scores are never stored whole.
void tileChains(ModuleOp module);

/// `--strew-share-kernels`: shares each large kernel among the rank's threads.
void shareKernels(ModuleOp module);

/// `--strew-cpu-to-llvm`: from a planned host program with outlined kernels to the LLVM dialect.
LogicalResult convertCpuToLlvm(ModuleOp module);

} // namespace mlir::strew

#endif // STREW_CONVERSION_CPU_PASSES_H
