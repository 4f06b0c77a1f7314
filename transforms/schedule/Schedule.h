// The schedule's steps, in order. Where one may or may not help, it is tried on a copy of the
// function, and the timeline decides.

#ifndef STREW_TRANSFORMS_SCHEDULE_SCHEDULE_H
#define STREW_TRANSFORMS_SCHEDULE_SCHEDULE_H

#include "transforms/schedule/Recompute.h"

namespace mlir::strew {

/// Makes the function hold less, as far as the budget asks. Gives the seconds that this adds.
double saveMemory(func::FuncOp local, const Hardware &hardware, const MemoryBudget &budget);

/// Forms rings and buckets, and on a GPU runs collectives beside other work.
void hideCommunication(func::FuncOp local, const Hardware &hardware, std::optional<int64_t> limit);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_SCHEDULE_SCHEDULE_H
