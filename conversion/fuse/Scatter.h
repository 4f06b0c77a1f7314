#ifndef STREW_CONVERSION_FUSE_SCATTER_H
#define STREW_CONVERSION_FUSE_SCATTER_H

#include "conversion/ir/Ops.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/PatternMatch.h"

namespace mlir::strew {

/// Rewrites a scatter (dialect/analysis/Scatters.h) as a loop over its positions, which updates one
/// slice of the table for each. Leaves any other op alone, and one for which that would save
/// little.
void expandScatter(RewriterBase &rewriter, linalg::GenericOp op);

/// Instead marks the comparisons that pick its rows, for a target that does so within one kernel.
void markScatter(linalg::GenericOp op);

/// Whether the op, or the stage that it has become, has such a mark.
bool isMarkedScatter(Operation *op);

/// A parallel loop of which only the iteration `position`, a value of the body, changes the
/// outputs.
struct Address {
  unsigned loop;
  Value position;
};

/// A stage that has some has no `inits`, and its inputs do not move along their loops.
SmallVector<Address> getAddresses(host::StageOp stage);

} // namespace mlir::strew

#endif // STREW_CONVERSION_FUSE_SCATTER_H
