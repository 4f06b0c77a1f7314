#ifndef STREW_CONVERSION_CPU_MASKEDCOLUMNS_H
#define STREW_CONVERSION_CPU_MASKEDCOLUMNS_H

#include "conversion/ir/Ops.h"

namespace mlir::strew {

/// Leaves out the last columns of a product of matrices if `kernel` masks them in every row and
/// then overwrites them all. Between the two there are only ops without effects.
void skipMaskedColumns(host::ProductOp product, host::KernelOp kernel);

} // namespace mlir::strew

#endif // STREW_CONVERSION_CPU_MASKEDCOLUMNS_H
