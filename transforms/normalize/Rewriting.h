// Steps that several normalising rewrites share.

#ifndef STREW_TRANSFORMS_NORMALIZE_REWRITING_H
#define STREW_TRANSFORMS_NORMALIZE_REWRITING_H

#include "mlir/IR/PatternMatch.h"

#include <cstdint>
#include <optional>

namespace mlir::strew {

/// The letters of an einsum.
inline constexpr unsigned kMostLoops = 52;

/// The sizes of `type`, with `dynamicSize(dim)` for the dynamic ones.
SmallVector<OpFoldResult> sizesOf(Builder &builder, RankedTensorType type,
                                  function_ref<Value(int64_t)> dynamicSize);

/// The indexing of an op's operands, if each dimension follows one loop or has size 1.
std::optional<SmallVector<AffineMap>> getSimpleMaps(Operation *op);

/// `input` reshaped to `sizes`, looking through a view that made it.
Value createView(OpBuilder &builder, Location loc, Value input, ArrayRef<OpFoldResult> sizes);

/// The same, for a view that undoes a flattening or an unflattening: merged with that, it is likely
/// to change nothing.
Value createLikelyView(OpBuilder &builder, Location loc, Value input, ArrayRef<OpFoldResult> sizes);

/// `init + product`, as a linalg op that sums would give.
Value addToInit(OpBuilder &builder, Location loc, Value init, Value product);

/// Replaces an op that has one result, and keeps its type and its unknown attributes. It always
/// succeeds, so that a pattern can end with it.
LogicalResult replaceKeepingAttributes(RewriterBase &rewriter, Operation *op, Value replacement);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_NORMALIZE_REWRITING_H
