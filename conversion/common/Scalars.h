#ifndef STREW_CONVERSION_COMMON_SCALARS_H
#define STREW_CONVERSION_COMMON_SCALARS_H

#include "mlir/IR/BuiltinOps.h"

namespace mlir::strew {

/// Rewrites scalar arithmetic into what LLVM vectorises on any processor and compiles without its
/// helper library: complex numbers become their parts, f16 and bf16 are computed in f32, and the
/// common functions of f32 become polynomials. The rest of `math` calls libm.
LogicalResult expandScalars(ModuleOp module);

} // namespace mlir::strew

#endif // STREW_CONVERSION_COMMON_SCALARS_H
