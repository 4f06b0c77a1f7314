#ifndef STREW_CONVERSION_FUSE_SCATTER_H
#define STREW_CONVERSION_FUSE_SCATTER_H

#include "conversion/ir/Ops.h"

namespace mlir::strew {

/// Whether `--strew-expand-scatters` marked the comparisons that pick the rows of this op, or of
/// the op that became this stage, for a target that scatters within one kernel.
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
