// Which results are never stored. The back ends carry this choice out, and the timeline predicts
// from it. In
//
//   %e = linalg.generic ... math.exp ... ins(%x)
//   %s = linalg.generic ... arith.addf ... ins(%e)      // a sum along rows
//
// the first op is *fused*: the sum's kernel computes each exponential as it needs it.

#ifndef STREW_DIALECT_ANALYSIS_FUSION_H
#define STREW_DIALECT_ANALYSIS_FUSION_H

#include "dialect/analysis/HostOptions.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "llvm/ADT/DenseSet.h"

#include <cstdint>

namespace mlir::strew {

/// Of a local function. Slices and reshapes are among them if a kernel can read through them.
DenseSet<Operation *> chooseFusedOps(Operation *function, const HostOptions &options);

/// The work of one iteration, in the units of `HostOptions::recomputeBudget`.
int64_t bodyCost(Block &body);

} // namespace mlir::strew

#endif // STREW_DIALECT_ANALYSIS_FUSION_H
