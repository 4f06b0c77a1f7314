// Keeps sums in a type that is wide enough for their small terms. In bf16, 256 + 1 is 256, so
//
//   ^bb0(%x: bf16, %sum: bf16):              ^bb0(%x: bf16, %sum: f32):
//                                              %wide = arith.extf %x : bf16 to f32
//     %more = arith.addf %sum, %x    becomes   %more = arith.addf %sum, %wide
//     %next = arith.select %c, %more, %sum     %next = arith.select %c, %more, %sum
//
// Only what depends on an accumulator changes its type, so the terms are rounded as written.

#ifndef STREW_CONVERSION_IR_ACCUMULATORS_H
#define STREW_CONVERSION_IR_ACCUMULATORS_H

#include "conversion/ir/Ops.h"

#include <cstdint>

namespace mlir::strew {

/// A sum of more terms is long: in f32, rounding errors add up to more than a pairwise sum's.
inline constexpr int64_t kMostShortTerms = 8192;

struct Widening {
  /// Sums are kept in f64.
  bool isLong = false;
  /// A maximum or minimum is exact in any type, but LLVM vectorises only one of f32 or f64.
  bool includesExtrema = false;
};

/// Widens accumulators of 16-bit floats to f32, and long sums to f64. The accumulators are the last
/// arguments of `body`, one for each value that it yields. Tells whether any changed.
bool widenAccumulators(Block &body, Widening widening);

/// Converts a real or complex float to another of its kind. A value of that type stays as it is.
Value convertFloat(OpBuilder &builder, Location location, Value value, Type type);

/// The op that alone takes an accumulator, and gives nothing but its next value. Otherwise null.
Operation *combiningOp(host::StageOp stage, BlockArgument accumulator);

} // namespace mlir::strew

#endif // STREW_CONVERSION_IR_ACCUMULATORS_H
