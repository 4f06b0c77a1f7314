// Builds the loop nests that StableHLO's ops become. A sum over windows of 3, with a stride of 2:
//
//   Nest nest(builder, loc);
//   AffineExpr i = nest.addLoop();
//   nest.read(x, {i * 2 + nest.addTaps(3)});
//   nest.build(zeros, {i}, [&](ValueRange read, ValueRange running) -> Values {
//     return {combine(builder, loc, Combiner::Sum, running[0], read[0])};
//   });
//
// All tensors here have static shapes and signless elements.

#ifndef STREW_TRANSFORMS_IMPORT_NESTS_H
#define STREW_TRANSFORMS_IMPORT_NESTS_H

#include "mlir/Dialect/Utils/StructuredOpsUtils.h"
#include "mlir/IR/Builders.h"

#include <cstdint>
#include <optional>

namespace mlir::strew {

using Values = SmallVector<Value>;
using Subscripts = SmallVector<AffineExpr>;

/// A `linalg.generic` in the making.
class Nest {
public:
  Nest(OpBuilder &builder, Location loc) : builder(builder), loc(loc) {}

  AffineExpr addLoop();
  Subscripts addLoops(int64_t count);
  AffineExpr addReduction();
  /// A reduction whose size no tensor has. One of size 1 is the constant 0.
  AffineExpr addTaps(int64_t size);

  void read(Value tensor, ArrayRef<AffineExpr> at);

  /// `body` gives the new elements of `inits` from those that are read and the running ones. If it
  /// gives nothing, so does this.
  Values build(ValueRange inits, ArrayRef<AffineExpr> at,
               function_ref<Values(ValueRange, ValueRange)> body);

  /// A tensor of `shape` with the elements of the one that is read.
  Value copy(ArrayRef<int64_t> shape, ArrayRef<AffineExpr> at);

  /// Within the body, the value of an expression of the loops.
  Value evaluate(AffineExpr expr);

private:
  AffineMap toMap(ArrayRef<AffineExpr> at) const;

  OpBuilder &builder;
  Location loc;
  SmallVector<utils::IteratorType> iterators;
  Values inputs;
  SmallVector<Subscripts> subscripts;
  Subscripts taps;
  SmallVector<int64_t> tapCounts;
  Values counters;
};

/// How a window slides along one dimension.
struct Slide {
  int64_t size = 1;
  int64_t stride = 1;
  /// The distance between the window's taps.
  int64_t dilation = 1;
  /// The distance between the operand's elements, once it is padded.
  int64_t spacing = 1;
  /// Padding, which crops if it is negative.
  int64_t low = 0;
  int64_t high = 0;

  int64_t paddedSize(int64_t elements) const;
  int64_t windowCount(int64_t elements) const;
  bool operator==(const Slide &) const = default;
};

/// Those of a convolution or a pooling, with windows of `sizes` over dimensions of `elements`.
std::optional<SmallVector<Slide>> readSlides(Operation *op, ArrayRef<int64_t> sizes,
                                             ArrayRef<int64_t> elements);

/// `tensor` with the spacing and the padding of a slide for each dimension.
Value createPadded(OpBuilder &builder, Location loc, Value tensor, Value padding,
                   ArrayRef<Slide> slides);

Value createFilled(OpBuilder &builder, Location loc, ArrayRef<int64_t> shape, Value scalar);

Value createReshaped(OpBuilder &builder, Location loc, Value tensor, ArrayRef<int64_t> shape);

/// `generate` of dialect/Elements.h, for a static shape.
Value tabulate(OpBuilder &builder, Location loc, ArrayRef<int64_t> shape, Type element,
               ValueRange inputs, function_ref<Value(ValueRange, ValueRange)> body);

ArrayRef<int64_t> getTensorShape(Value tensor);

/// The dimension of a gather's or a scatter's `indices` along which one component counts 0, 1, 2...
/// whatever the other coordinates are. The components lie along `vectorDim`, if there is one.
std::optional<int64_t> findCountedDim(Value indices, int64_t vectorDim, int64_t component);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_IMPORT_NESTS_H
