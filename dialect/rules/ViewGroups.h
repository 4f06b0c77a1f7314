#ifndef STREW_DIALECT_RULES_VIEWGROUPS_H
#define STREW_DIALECT_RULES_VIEWGROUPS_H

#include "dialect/Dialect.h"
#include "layout/Ownership.h"

namespace mlir::strew {

/// Dimensions of a view's input and of its result that hold the same elements. One side is empty
/// for a dimension of size 1 that the view adds or drops.
struct ViewGroup {
  ::strew::Range input;
  ::strew::Range result;
};

/// The finest groups that can be proved, in order.
SmallVector<ViewGroup> getViewGroups(ViewOp op);

} // namespace mlir::strew

#endif // STREW_DIALECT_RULES_VIEWGROUPS_H
