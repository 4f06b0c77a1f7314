// Builds the assertions of `checkBounds`.

#ifndef STREW_TRANSFORMS_NORMALIZE_ASSERTIONS_H
#define STREW_TRANSFORMS_NORMALIZE_ASSERTIONS_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Builders.h"

#include <cstdint>

namespace mlir::strew {

/// Builds conditions before an op, folding constants, and asserts them at that op's location.
class Asserter : public ImplicitLocOpBuilder {
public:
  using Predicate = arith::CmpIPredicate;

  explicit Asserter(Operation *op) : ImplicitLocOpBuilder(op->getLoc(), op) {}

  Value index(OpFoldResult given);
  Value index(int64_t number) { return index(getIndexAttr(number)); }
  Value sizeOf(Value tensor, int64_t dim);
  Value compare(Predicate predicate, Value lhs, Value rhs);
  Value both(Value first, Value second);
  Value either(Value first, Value second);
  void require(Value holds, const Twine &message);
};

/// Asserts that the sizes of the operands and results of `op` agree, unless that is known.
/// Partitioning does this for the ops that it sees, so this is for those that it does not: ops in
/// the regions of other ops, and ops that a rewrite is about to drop.
void assertSizesAgree(Operation *op);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_NORMALIZE_ASSERTIONS_H
