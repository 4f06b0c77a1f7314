// Builds the steps that all parts of partitioning share.

#ifndef STREW_TRANSFORMS_PARTITION_LOCALBUILDER_H
#define STREW_TRANSFORMS_PARTITION_LOCALBUILDER_H

#include "dialect/Dialect.h"
#include "dialect/RankIndexing.h"
#include "transforms/plan/CostModel.h"
#include "transforms/plan/Planner.h"

#include "mlir/IR/Builders.h"

namespace mlir::strew {

/// A global shape: an attribute for each static size, and a value of the local program otherwise.
using Sizes = SmallVector<OpFoldResult, 4>;

class LocalBuilder : public OpBuilder {
public:
  LocalBuilder(FlatSymbolRefAttr meshName, const CostModel &model)
      : OpBuilder(meshName.getContext()), loc(getUnknownLoc()), meshName(meshName), model(model) {}

  RankIndexing indexing() { return {*this, loc, meshName, model.mesh}; }
  IndexValue at(OpFoldResult index) { return {*this, loc, index}; }
  ShardingAttr toAttr(const Sharding &sharding) const;
  RankedTensorType localType(RankedTensorType global, const Sharding &sharding) const;

  Value createEmpty(RankedTensorType global, const Sharding &sharding, const Sizes &sizes);

  /// The collective, or local slice, of `transfer`, whose target has the global `sizes`. The
  /// run-time numbers of its sources follow those.
  Value createTransfer(const Transfer &transfer, ValueRange inputs, const Sizes &sizes);

  /// The last step of a route that ends by masking.
  Value createMask(Value input, RankedTensorType global, const Sharding &from, const Sharding &to,
                   const Axes &replicatedAxes, const Sizes &sizes);

  /// `scalar` on the first rank of each group over `axes`, and the identity on the others.
  Value keepOnFirst(Value scalar, const Axes &axes, Combiner combiner);

  /// Whether none of these local indices is negative, which stands for another rank's element.
  Value areHeld(ValueRange indices);

  /// The element of `tensor` at `indices`, or the identity if one of `mayMiss` is negative.
  Value extractOrIdentity(Value tensor, ValueRange indices, ValueRange mayMiss, Combiner combiner);

  /// As `generate`, with the index arithmetic that does not vary moved out of the body.
  Value generateElements(ArrayRef<OpFoldResult> sizes, Type element, ValueRange inputs,
                         function_ref<Value(ValueRange, ValueRange)> body);

  /// Of the op being partitioned; all that is built gets it.
  Location loc;
  FlatSymbolRefAttr meshName;
  const CostModel &model;
};

/// Moves index arithmetic that is the same for all elements out of the body of a linalg op.
void hoistInvariantIndices(Operation *op);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PARTITION_LOCALBUILDER_H
