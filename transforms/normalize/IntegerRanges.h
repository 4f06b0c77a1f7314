// Bounds integers by following them back through arithmetic, tensors and the bodies of linalg ops.
//
//   %low = arith.maxsi %any, %c0 : index      // 0 or more
//   %at = arith.minsi %low, %c12 : index      // 0 to 12, so 4 rows from %at fit into 16
//
// Upstream's `InferIntRangeInterface` does the arithmetic. Its data-flow analysis is not used,
// since it stops at linalg bodies and visits the whole function.

#ifndef STREW_TRANSFORMS_NORMALIZE_INTEGERRANGES_H
#define STREW_TRANSFORMS_NORMALIZE_INTEGERRANGES_H

#include "mlir/IR/OpDefinition.h"
#include "mlir/Interfaces/InferIntRangeInterface.h"

#include <cstdint>

namespace mlir::strew {

/// No tensor has more elements.
inline constexpr int64_t kMostElements = int64_t{1} << 56;

class IntegerRanges {
public:
  /// Both ends are included.
  struct Bounds {
    int64_t least = 0;
    int64_t most = 0;
  };

  /// What an index can be where `user` runs, given the assertions and branches on the way there.
  Bounds at(OpFoldResult index, Operation *user);

private:
  /// Of an integer, or of all elements of a tensor of integers.
  ConstantIntRanges of(Value value);
  ConstantIntRanges ofResult(OpResult result);
  ConstantIntRanges ofArgument(BlockArgument argument);
  ConstantIntRanges ofAny(ValueRange values);
  /// Narrows the range of `value`, given that `condition` is as `holds` says.
  ConstantIntRanges given(const ConstantIntRanges &range, Value value, Value condition, bool holds);

  DenseMap<Value, ConstantIntRanges> known;
  int depth = 0;
};

/// The operand of a cast between `index` and `i64`, which loses nothing. Null for any other value.
Value getUncastIndex(Value value);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_NORMALIZE_INTEGERRANGES_H
