#ifndef STREW_CONVERSION_GPU_RESIDENCE_H
#define STREW_CONVERSION_GPU_RESIDENCE_H

#include "conversion/ir/Ops.h"

#include "llvm/ADT/DenseSet.h"

namespace mlir::strew::cuda {

/// Whether one thread of a kernel could run `op`: arithmetic, a view, a load, or control flow that
/// holds nothing else.
bool onlyComputes(Operation *op);

/// The operands of `op`, and what its regions use from outside.
SmallVector<Value> usedBy(Operation *op);

/// Visits the ops outside kernels in order, without entering those that only compute.
void forEachStep(host::EntryOp entry, function_ref<void(Operation *)> visit);

/// The scalars and views that follow from tensors' elements and that the host can do without. It
/// needs a loop's bounds, the sizes of what libraries work on, a scalar result, and the condition
/// of a branch that does more than launch kernels. An allocation whose size has a bound is given
/// that.
DenseSet<Value> findDeviceValues(host::EntryOp entry);

} // namespace mlir::strew::cuda

#endif // STREW_CONVERSION_GPU_RESIDENCE_H
