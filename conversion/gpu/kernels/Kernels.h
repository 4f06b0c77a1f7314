// How the loops of a `strew_host.kernel` are shared out among threads. Each function builds the
// whole body of a `gpu.func`, and gives the size of its grid.

#ifndef STREW_CONVERSION_GPU_KERNELS_KERNELS_H
#define STREW_CONVERSION_GPU_KERNELS_KERNELS_H

#include "conversion/gpu/kernels/StageCode.h"

namespace mlir::strew::cuda {

/// One stage that does not reduce.
Value buildPointwiseKernel(KernelState &state, host::StageOp stage);

/// A reduction, or stages that share their rows.
Value buildRowKernel(KernelState &state, host::KernelOp kernel);

/// One stage that has addresses (conversion/fuse/Scatter.h).
Value buildScatterKernel(KernelState &state, host::StageOp stage);

/// Whether most of the stage's memory is consecutive along the last of its first `rows` loops,
/// rather than along a later one.
bool movesAcrossRows(host::StageOp stage, size_t rows);

} // namespace mlir::strew::cuda

#endif // STREW_CONVERSION_GPU_KERNELS_KERNELS_H
