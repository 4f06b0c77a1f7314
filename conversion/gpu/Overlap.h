#ifndef STREW_CONVERSION_GPU_OVERLAP_H
#define STREW_CONVERSION_GPU_OVERLAP_H

#include "conversion/ir/Ops.h"

namespace mlir::strew::cuda {

/// Puts each collective in an `NcclOp`, as early as its inputs and memory allow, and an `AwaitOp`
/// as late as its users and memory do. No temporary of more than `allowance` bytes lives longer for
/// that; the largest that does is returned. Memory must not be planned yet.
double overlapCollectives(host::EntryOp entry, double allowance);

} // namespace mlir::strew::cuda

#endif // STREW_CONVERSION_GPU_OVERLAP_H
