// Builds scalar arithmetic for any element type, and the small tensor ops that rewrites share.

#ifndef STREW_DIALECT_ELEMENTS_H
#define STREW_DIALECT_ELEMENTS_H

#include "dialect/Dialect.h"

#include "mlir/IR/Builders.h"

#include <cstdint>

namespace mlir::strew {

/// An element's size in memory; an i1 takes a byte.
int64_t getElementBytes(Type element);

/// Whether it is one of the two 8-bit floats that strew holds, f8E4M3FN and f8E5M2.
inline bool isFloat8(Type element) { return isa<Float8E4M3FNType, Float8E5M2Type>(element); }

Value createZero(OpBuilder &builder, Location loc, Type element);

/// The value that leaves any other as it is under `combiner`; for a sum of floats, -0.
Value createIdentity(OpBuilder &builder, Location loc, Type element, Combiner combiner);

Value combine(OpBuilder &builder, Location loc, Combiner combiner, Value a, Value b);

/// Converts a scalar to a type of the same kind that is no narrower.
Value widen(OpBuilder &builder, Location loc, Value scalar, Type element);

/// Adds a `tensor.cast` if the type differs.
Value castTensor(OpBuilder &builder, Location loc, Value tensor, Type type);

/// A `linalg.generic` whose elements `body` computes, through `builder`, from the elements of
/// `inputs` at the same indices and from those indices.
Value generate(OpBuilder &builder, Location loc, ArrayRef<OpFoldResult> sizes, Type element,
               ValueRange inputs, function_ref<Value(ValueRange, ValueRange)> body);

/// Converts each element of a tensor of floats to another float type.
Value convertFloats(OpBuilder &builder, Location loc, Value tensor, Type element);

/// Gives `to` the discardable attributes of `from`, which it replaces, that are not strew's or
/// linalg's.
void inheritAttributes(Operation *from, Operation *to);

} // namespace mlir::strew

#endif // STREW_DIALECT_ELEMENTS_H
