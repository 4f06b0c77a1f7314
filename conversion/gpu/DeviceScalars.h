#ifndef STREW_CONVERSION_GPU_DEVICESCALARS_H
#define STREW_CONVERSION_GPU_DEVICESCALARS_H

#include "conversion/ir/Ops.h"

namespace mlir::strew::cuda {

/// Leaves to the device the scalars that come from tensors' elements, unless the host needs them
/// (see `Residence`). A kernel that uses one gets a prologue: before its stages, it holds the
/// loads, arithmetic and views that lead there, and a `strew_host.check` for each reason not to
/// run.
void keepScalarsOnDevice(host::EntryOp entry);

} // namespace mlir::strew::cuda

#endif // STREW_CONVERSION_GPU_DEVICESCALARS_H
