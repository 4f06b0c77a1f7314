#ifndef STREW_CONVERSION_CPU_THREADS_H
#define STREW_CONVERSION_CPU_THREADS_H

#include "conversion/ir/Ops.h"

#include "mlir/IR/ImplicitLocOpBuilder.h"

namespace mlir::strew {

/// Leaves the builder in the empty body.
host::ParallelOp createParallel(ImplicitLocOpBuilder &builder, OpFoldResult count);

OpFoldResult divideUp(ImplicitLocOpBuilder &builder, OpFoldResult size, int64_t divisor);

} // namespace mlir::strew

#endif // STREW_CONVERSION_CPU_THREADS_H
