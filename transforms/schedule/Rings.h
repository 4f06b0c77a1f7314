// A *ring* passes blocks from rank to rank, and works on one block while the next is on its way. On
// three ranks, of which this is rank r:
//
//   %x = all_gather %x0          %x1 = shift %x0       y[r]     = %x0 @ %w
//   %y = %x @ %w           ->    %x2 = shift %x1       y[r + 1] = %x1 @ %w
//                                                      y[r + 2] = %x2 @ %w
//
// Before a reduce-scatter it is the sums that go round. Attention takes its keys and values in this
// way, and combines its results by their log-sum-exps.

#ifndef STREW_TRANSFORMS_SCHEDULE_RINGS_H
#define STREW_TRANSFORMS_SCHEDULE_RINGS_H

#include "transforms/cost/Hardware.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::strew {

/// Makes a ring wherever that is likely to save time. `exposed` tells for how long the first lane
/// waits for a collective. Tells whether there was such a place.
bool formRings(func::FuncOp local, const Hardware &hardware,
               function_ref<double(Operation *)> exposed);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_SCHEDULE_RINGS_H
