#ifndef STREW_TRANSFORMS_SCHEDULE_OVERLAP_H
#define STREW_TRANSFORMS_SCHEDULE_OVERLAP_H

#include "transforms/schedule/Stretches.h"
#include "transforms/timeline/Work.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <cstdint>
#include <optional>

namespace mlir::strew {

/// Moves each reduce-scatter up to the op that makes its input, which is then freed sooner. On a
/// GPU all-reduces move too, to run beside more work.
void reduceEarly(func::FuncOp local, const Hardware &hardware);

/// Splits collectives into a `strew.start` and a `strew.wait`, with as much work between the two as
/// hides the time on the wire, and as `limit` allows. With a limit it gives the peak.
int64_t overlapCollectives(const Work &work, std::optional<int64_t> limit);

/// Joins each start with its wait, and gives the ops the order that they had `before`.
void undoOverlap(func::FuncOp local, ArrayRef<Stretch> before = {});

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_SCHEDULE_OVERLAP_H
