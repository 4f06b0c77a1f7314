#ifndef STREW_CONVERSION_HOST_JOINSTAGES_H
#define STREW_CONVERSION_HOST_JOINSTAGES_H

#include "conversion/ir/Ops.h"

namespace mlir::strew {

/// Whether the kernel may run after `op` instead.
bool canMovePast(host::KernelOp kernel, Operation *op);

/// Makes one stage of pointwise kernels that follow each other and touch the same elements, such as
/// those that update a weight and its optimizer's state.
void joinPointwiseStages(Block &block);

} // namespace mlir::strew

#endif // STREW_CONVERSION_HOST_JOINSTAGES_H
