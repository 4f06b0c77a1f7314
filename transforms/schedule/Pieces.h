// Steps that the rewrites share which run an op or a collective on parts of its tensors.

#ifndef STREW_TRANSFORMS_SCHEDULE_PIECES_H
#define STREW_TRANSFORMS_SCHEDULE_PIECES_H

#include "dialect/LocalProgram.h"

#include "mlir/IR/ImplicitLocOpBuilder.h"

#include <optional>

namespace mlir::strew {

/// The indices [start, start + size) of one dimension.
struct Span {
  OpFoldResult start;
  OpFoldResult size;
};

Value extractSpan(ImplicitLocOpBuilder &b, Value whole, unsigned dim, Span span);
Value insertSpan(ImplicitLocOpBuilder &b, Value piece, Value whole, unsigned dim, Span span);
Value reshapeTo(ImplicitLocOpBuilder &b, Value tensor, ArrayRef<OpFoldResult> sizes);

/// The type in which terms of this type are added up: f32 for narrower floats.
Type sumTypeOf(Type element);

Value createZeros(ImplicitLocOpBuilder &b, ArrayRef<OpFoldResult> sizes, Type element);

/// Makes an einsum of each linalg product that could be one, as JAX's can.
void raiseProducts(func::FuncOp local);

/// `sum`, plus what `product` gives for these inputs.
Value addProduct(ImplicitLocOpBuilder &b, EinsumOp product, ValueRange inputs, Value sum);

/// The side of a gather or reduce-scatter on which each rank of the group has one of as many equal
/// blocks of a dimension, in rank order.
struct EvenCut {
  unsigned dim = 0;
  int64_t ranks = 0;
  int64_t blockSize = 0;
};

/// Nothing unless all sizes are static.
std::optional<EvenCut> matchEvenCut(CollectiveOpInterface op);

/// A collective of the kind and group of `model`, on a tensor of these sizes. A gather joins blocks
/// of its first dimension, and a reduce-scatter leaves them.
Value createCollectiveLike(ImplicitLocOpBuilder &b, CollectiveOpInterface model, Value input,
                           ArrayRef<OpFoldResult> sizes);

/// Gives each rank of the group of `model` the piece of the next, and the last that of the first.
Value createRingShift(ImplicitLocOpBuilder &b, CollectiveOpInterface model, Value piece);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_SCHEDULE_PIECES_H
