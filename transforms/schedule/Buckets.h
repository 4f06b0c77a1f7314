// A *bucket* carries the tensors of several small collectives, which then pay the latency once:
//
//   %a2 = all_reduce %a : 3          %both = all_reduce concat(%a, %b) : 8
//   %b2 = all_reduce %b : 5    ->    %a2 = %both[0:3]
//                                    %b2 = %both[3:8]

#ifndef STREW_TRANSFORMS_SCHEDULE_BUCKETS_H
#define STREW_TRANSFORMS_SCHEDULE_BUCKETS_H

#include "transforms/cost/Hardware.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::strew {

/// Merges all-reduces, gathers and reduce-scatters whose latency is twice as long as the copies
/// into and out of a bucket. Tells whether there were any.
bool formBuckets(func::FuncOp local, const Hardware &hardware);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_SCHEDULE_BUCKETS_H
