#ifndef STREW_CONVERSION_CPU_KERNELS_H
#define STREW_CONVERSION_CPU_KERNELS_H

#include "conversion/library/Library.h"

namespace mlir::strew {

/// Turns an outlined kernel into loops that LLVM vectorises. The function gains the `abi::Host` as
/// its first argument, and returns a status.
void lowerKernel(func::FuncOp function, AbiBuilder &builder);

} // namespace mlir::strew

#endif // STREW_CONVERSION_CPU_KERNELS_H
