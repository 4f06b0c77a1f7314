// Trades time for memory. A function has a *cut*: its pause, or else the op at which it holds most.
// A tensor that is stored before the cut and read after it is *saved*. To drop one is to make it
// again just before its first use after the cut:
//
//   %h = exp(%x)           %h = exp(%x)
//   %y = f(%h)             %y = f(%h)
//   -- cut --        ->    -- cut --
//   %g = g(%h)             %h2 = exp(%x) {strew.recomputed}
//                          %g = g(%h2)
//
// Gathering a weight again is the same move.

#ifndef STREW_TRANSFORMS_SCHEDULE_RECOMPUTE_H
#define STREW_TRANSFORMS_SCHEDULE_RECOMPUTE_H

#include "transforms/cost/Hardware.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <cstdint>
#include <optional>

namespace mlir::strew {

/// What is dropped. Each but `Auto` also gathers weights again.
enum class Recomputation : uint8_t {
  /// As little as a memory limit needs, the cheapest first.
  Auto,
  None,
  /// All within a layer but its inputs, and the results of attention and of every second product.
  Selective,
  /// All within a layer but its inputs.
  Full,
};

struct MemoryBudget {
  /// The most bytes that a rank may hold at once.
  std::optional<int64_t> limit;
  /// Nothing if there is no schedule.
  std::optional<Recomputation> recomputation;
};

/// If nothing fits, it leaves the leanest function that it finds. A layer is a numbered module in
/// the ops' locations.
void recomputeWithin(func::FuncOp local, const Hardware &hardware, const MemoryBudget &budget);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_SCHEDULE_RECOMPUTE_H
