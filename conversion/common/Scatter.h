#ifndef STREW_CONVERSION_COMMON_SCATTER_H
#define STREW_CONVERSION_COMMON_SCATTER_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/PatternMatch.h"

namespace mlir::strew {

/// Rewrites a scatter (dialect/Scatters.h) as a loop over its positions, which updates one slice of
/// the table for each. Leaves any other op alone, and one for which that would save little.
void expandScatter(RewriterBase &rewriter, linalg::GenericOp op);

} // namespace mlir::strew

#endif // STREW_CONVERSION_COMMON_SCATTER_H
