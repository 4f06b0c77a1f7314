// Turns arguments of an entry into constants.

#ifndef STREW_CAPI_CONSTANTS_H
#define STREW_CAPI_CONSTANTS_H

#include "capi/strew_compiler.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Support/LLVM.h"

namespace mlir::strew {

/// The arguments that are left keep their order, and the results that alias them follow.
LogicalResult fixArguments(func::FuncOp entry, ArrayRef<strew_constant> constants);

} // namespace mlir::strew

#endif // STREW_CAPI_CONSTANTS_H
