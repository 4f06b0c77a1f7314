// Turns one op into what a rank runs, given its strategy and the rank's pieces of its operands.
//
// Say that two ranks divide the loop of y[i] = x[i] + i over 8 elements. Each runs the same op on 4
// elements, and its body must still see the global index:
//
//   y_piece[i] = x_piece[i] + (4 * rank + i)
//
// The partitioner copies the op and gives the copy the pieces. `localize` then mends whatever in it
// still speaks of whole tensors: result types, indices, offsets and sizes.

#ifndef STREW_TRANSFORMS_PARTITION_LOCALOP_H
#define STREW_TRANSFORMS_PARTITION_LOCALOP_H

#include "dialect/rules/ArgReduction.h"
#include "dialect/rules/Rule.h"
#include "dialect/rules/Strategy.h"
#include "transforms/partition/LocalBuilder.h"
#include "transforms/partition/Shifter.h"

#include "mlir/Dialect/Linalg/IR/LinalgInterfaces.h"

namespace mlir::strew {

struct LocalOp {
  Operation *original;
  /// A copy of the op in the local program. Its scalar operands are local already, its tensor uses
  /// are the rank's pieces, and its results still have their global types.
  Operation *op;
  SmallVector<OpOperand *> uses;
  const Rule &rule;
  const Strategy &strategy;
  /// For each tensor of the rule. A result's dynamic sizes may be missing where the rule needs
  /// the dimension whole.
  ArrayRef<Sizes> sizes;
  Shifter &shifter;

  /// The global size of a factor that some dimension is.
  OpFoldResult sizeOf(int factor) const;
  int resultIndex() const { return rule.operandCount; }
  const Sharding &resultSharding() const { return strategy.shardings[resultIndex()]; }
};

/// Completes or replaces the copy, and gives the values of its results.
SmallVector<Value> localize(LocalBuilder &builder, const LocalOp &local);

SmallVector<Value> localizeLinalg(LocalBuilder &builder, const LocalOp &local);
SmallVector<Value> localizeAttention(LocalBuilder &builder, const LocalOp &local);
SmallVector<Value> localizeCall(LocalBuilder &builder, const LocalOp &local);
SmallVector<Value> localizeArgReduction(LocalBuilder &builder, const LocalOp &local,
                                        const ArgReduction &search);
/// For a scan or a top-k whose own dimension is divided.
SmallVector<Value> localizeOrdered(LocalBuilder &builder, const LocalOp &local);

/// For a grouped product.
void countRunsFromOwnRows(LocalBuilder &builder, const LocalOp &local);

/// For an op whose strategy routes rows.
SmallVector<Value> localizeRouted(LocalBuilder &builder, const LocalOp &local);

// These give a replacement for the copy.
Value localizeCollective(LocalBuilder &builder, const LocalOp &local);
Value localizeLikelyView(LocalBuilder &builder, const LocalOp &local);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PARTITION_LOCALOP_H
