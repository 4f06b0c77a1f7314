// The ops whose work follows from indices: those that a tensor gives, or each element's own.
//
//   strew.scatter add "p,p->*" [1, 2, 4] at [2, 0, 2] into [0, 0, 0]      [2, 0, 5]
//   strew.grouped_matmul [[1], [2], [3]], [[[10]], [[100]]] ends [1, 3]   [[10], [200], [300]]
//   strew.random %key                       threefry(key, 0), threefry(key, 1), ...
//
// dialect/reference writes each out in upstream ops.

#ifndef STREW_DIALECT_INDEXEDOPS_H
#define STREW_DIALECT_INDEXEDOPS_H

#include "dialect/Dialect.h"

#include "mlir/IR/Builders.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"

#include <cstdint>
#include <optional>

#include "dialect/IndexedEnums.h.inc"

#define GET_OP_CLASSES
#include "dialect/IndexedOps.h.inc"

namespace mlir::strew {

/// The loops of y[row, column] += x[row, inner] * w[group, inner, column], and of its gradients.
struct GroupedLoop {
  static constexpr int kGroup = 0;
  static constexpr int kRow = 1;
  static constexpr int kInner = 2;
  static constexpr int kColumn = 3;
  static constexpr int kCount = 4;
};

/// `set` for none.
ScatterKind toScatterKind(std::optional<Combiner> combiner);

void registerIndexedOps(Dialect &dialect);

} // namespace mlir::strew

#endif // STREW_DIALECT_INDEXEDOPS_H
