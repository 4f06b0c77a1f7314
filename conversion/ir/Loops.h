// Rewrites of a kernel's loops.

#ifndef STREW_CONVERSION_IR_LOOPS_H
#define STREW_CONVERSION_IR_LOOPS_H

#include "conversion/ir/Ops.h"

namespace mlir::strew {

/// Replaces the copy with a kernel that does the same.
host::KernelOp expandCopy(host::CopyOp copy);

/// Gives each input and output of the stage the view that `change` makes of it.
void changeViews(host::StageOp stage, function_ref<void(host::View &)> change);

/// Merges neighbouring loops where every view steps evenly through both and no body needs the
/// indices.
void coalesceLoops(host::KernelOp kernel);

/// Makes the kernel do only the iterations `[begin, begin + size)` of a parallel loop that all its
/// stages share.
void restrictLoop(host::KernelOp kernel, unsigned loop, OpFoldResult begin, OpFoldResult size);

} // namespace mlir::strew

#endif // STREW_CONVERSION_IR_LOOPS_H
