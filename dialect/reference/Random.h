// The generator of `strew.random`, for tensors and for scalars. A region that drops an element with
// the probability p, wherever it runs:
//
//   Value bits = createRandomBits(builder, loc, key, counter, builder.getI32Type());
//   Value isDropped = builder.create<arith::CmpIOp>(loc, ult, bits, /* p * 2^32 */ threshold);

#ifndef STREW_DIALECT_REFERENCE_RANDOM_H
#define STREW_DIALECT_REFERENCE_RANDOM_H

#include "dialect/IndexedOps.h"

#include "mlir/IR/Builders.h"

namespace mlir::strew {

/// The element of `strew.random` for this key and this counter, which are both i64. `type` is an
/// integer of up to 64 bits.
Value createRandomBits(OpBuilder &builder, Location loc, Value key, Value counter, Type type);

/// A tensor of i64 in which each element is its own row-major position.
Value createCounters(OpBuilder &builder, Location loc, ArrayRef<OpFoldResult> sizes);

/// Builds the result of `op` as a `linalg.generic`.
Value writeOutRandom(OpBuilder &builder, RandomOp op);

} // namespace mlir::strew

#endif // STREW_DIALECT_REFERENCE_RANDOM_H
