#ifndef STREW_CONVERSION_GPU_BIASES_H
#define STREW_CONVERSION_GPU_BIASES_H

#include "conversion/ir/Ops.h"

namespace mlir::strew::cuda {

/// Makes a `BiasedProductOp` of each product that starts from a row, or is followed by a kernel
/// that only adds one. A kernel that does more adds the row at no cost.
void fuseBiases(host::EntryOp entry);

} // namespace mlir::strew::cuda

#endif // STREW_CONVERSION_GPU_BIASES_H
