// Reasoning about sizes and strides that may be dynamic. A number is an attribute if it is static,
// and otherwise a value. A dense tensor of sizes [%n, 4, 8] has strides [32, 8, 1]. `reshape` gives
// it the sizes [%n, 32] with strides [32, 1], but gives nothing for its transpose, which must be
// copied.

#ifndef STREW_CONVERSION_IR_STRIDES_H
#define STREW_CONVERSION_IR_STRIDES_H

#include "conversion/ir/Ops.h"

#include "mlir/IR/ImplicitLocOpBuilder.h"

#include <optional>

namespace mlir::strew {

using Indices = SmallVector<OpFoldResult>;

/// Whether the two products are equal, as far as the multiplications that made them show.
bool areEqualProducts(ArrayRef<OpFoldResult> a, ArrayRef<OpFoldResult> b);
bool areEqual(ArrayRef<OpFoldResult> a, ArrayRef<OpFoldResult> b);

/// The magnitude of a product, with dynamic factors guessed.
double estimate(ArrayRef<OpFoldResult> factors);

/// `order` gives each dimension's place in memory, 0 being innermost. Empty means row-major.
Indices denseStrides(ImplicitLocOpBuilder &builder, ArrayRef<OpFoldResult> sizes,
                     ArrayRef<int64_t> order = {});
bool isDense(const host::View &view, ArrayRef<int64_t> order = {});

/// Whether views of equal sizes name the same elements.
bool isSamePlace(const host::View &a, const host::View &b);

/// Whether some element appears more than once.
bool isBroadcast(const host::View &view);

/// The same elements in row-major order under other sizes, if strides can say that.
std::optional<host::View> reshape(ImplicitLocOpBuilder &builder, const host::View &view,
                                  ArrayRef<OpFoldResult> sizes);

/// An index as a function of loops: `offset + sum(steps[i] * loop i)`.
struct LinearIndex {
  OpFoldResult offset;
  Indices steps;

  static LinearIndex constant(OpFoldResult offset, size_t loopCount, Builder &builder);
  void addScaled(ImplicitLocOpBuilder &builder, const LinearIndex &other, OpFoldResult factor);
  bool operator==(const LinearIndex &) const = default;
};

/// An index for each dimension of a tensor.
using Point = SmallVector<LinearIndex>;

/// The loops themselves. One of size 1 is the constant 0.
Point loopPoint(Builder &builder, ArrayRef<OpFoldResult> loopSizes);

/// Whether each result is a constant plus constant multiples of dimensions.
bool isLinear(AffineMap map);
Point applyMap(ImplicitLocOpBuilder &builder, AffineMap linear, const Point &point,
               size_t loopCount);

/// The elements of `view` at `point`, as a view with one dimension for each loop.
host::View viewAt(ImplicitLocOpBuilder &builder, const host::View &view, const Point &point,
                  ArrayRef<OpFoldResult> loopSizes);

/// The view with only these dimensions, in this order.
host::View selectDimensions(const host::View &view, ArrayRef<unsigned> dimensions);

} // namespace mlir::strew

#endif // STREW_CONVERSION_IR_STRIDES_H
