#ifndef STREW_DIALECT_ANALYSIS_COUNTERS_H
#define STREW_DIALECT_ANALYSIS_COUNTERS_H

#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::strew {

/// Makes a loop over a narrower integer count in i64, where neither the distance between its bounds
/// nor its last step overflows. The body still sees the narrow one.
void widenCounter(scf::ForOp loop);

} // namespace mlir::strew

#endif // STREW_DIALECT_ANALYSIS_COUNTERS_H
