#ifndef STREW_DIALECT_RULES_VIEWGROUPS_H
#define STREW_DIALECT_RULES_VIEWGROUPS_H

#include "dialect/Dialect.h"
#include "layout/Ownership.h"

#include <utility>

namespace mlir::strew {

/// Dimensions of a view's input and of its result that hold the same elements. One side is empty
/// for a dimension of size 1 that the view adds or drops.
struct ViewGroup {
  ::strew::Range input;
  ::strew::Range result;
};

/// The finest groups that can be proved, in order.
SmallVector<ViewGroup> getViewGroups(ViewOp op);

/// The dimensions, as input's and result's, of the groups whose dynamic sizes may give both sides
/// one shape. Only at run time can it be told whether the view changes them.
SmallVector<std::pair<int, int>> getPossiblyKeptDims(ViewOp op);

} // namespace mlir::strew

#endif // STREW_DIALECT_RULES_VIEWGROUPS_H
