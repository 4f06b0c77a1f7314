#ifndef STREW_CONVERSION_FUSE_FUSION_H
#define STREW_CONVERSION_FUSE_FUSION_H

#include "conversion/fuse/HostOptions.h"

#include "mlir/IR/Operation.h"
#include "llvm/ADT/DenseSet.h"

namespace mlir::strew {

/// The pointwise ops, slices and reshapes in `function` whose results are never stored: each kernel
/// that needs an element computes it.
DenseSet<Operation *> chooseFusedOps(Operation *function, const HostOptions &options);

} // namespace mlir::strew

#endif // STREW_CONVERSION_FUSE_FUSION_H
