// The ops for which the order of the elements along one dimension matters: scan, sort and top-k.
// For x = [3, 1, 4, 1]:
//
//   strew.scan sum %x dim 0          [3, 4, 8, 9]
//   strew.sort %x, %iota dim 0       [1, 1, 3, 4] and [1, 3, 0, 2]
//   strew.top_k %x dim 0, for k = 3  [4, 3, 1] and [2, 0, 1]

#ifndef STREW_DIALECT_ORDEREDOPS_H
#define STREW_DIALECT_ORDEREDOPS_H

#include "dialect/Dialect.h"

#include "mlir/IR/Builders.h"

#include <cstdint>

#include "dialect/OrderedEnums.h.inc"

namespace mlir::strew {

/// How elements compare. By default they ascend: NaN is the largest, -0 equals +0, false is below
/// true, and other integers are signed.
struct ElementOrder {
  bool descending = false;
  bool isUnsigned = false;
  /// IEEE's total order of floats: -NaN, -inf, ..., -0, +0, ..., inf, NaN.
  bool isTotal = false;
};

} // namespace mlir::strew

#define GET_OP_CLASSES
#include "dialect/OrderedOps.h.inc"

namespace mlir::strew {

/// An i32 or i64 that, as a signed number, is smaller for an element that comes earlier in `order`.
Value createSortKey(OpBuilder &builder, Location loc, Value element, ElementOrder order);

/// The type of that key.
IntegerType getSortKeyType(Type element);

/// A tensor of the shape of `like`, in which each element is its own index along `dim`. Sorted
/// along with `like`, it tells where each element came from.
Value createPositions(OpBuilder &builder, Location loc, Value like, int64_t dim, Type position);

void registerOrderedOps(Dialect &dialect);

} // namespace mlir::strew

#endif // STREW_DIALECT_ORDEREDOPS_H
