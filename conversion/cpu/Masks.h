#ifndef STREW_CONVERSION_CPU_MASKS_H
#define STREW_CONVERSION_CPU_MASKS_H

#include "conversion/ir/Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"

#include <optional>

namespace mlir::strew {

/// A comparison of the innermost index with a number that its loop does not change, as in a causal
/// mask. The loop runs as two, each with the answer as a constant.
struct Mask {
  arith::CmpIOp comparison;
  /// With the index on its left.
  arith::CmpIPredicate predicate;
  Value bound;

  /// The answer in the first of the two.
  bool holdsFirst() const;
  /// Where the second starts, at most `end`, given the outer loops' indices.
  Value turningPoint(ImplicitLocOpBuilder &builder, ValueRange indices, Value end) const;
};

std::optional<Mask> findMask(host::StageOp stage);

} // namespace mlir::strew

#endif // STREW_CONVERSION_CPU_MASKS_H
