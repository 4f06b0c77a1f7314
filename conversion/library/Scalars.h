#ifndef STREW_CONVERSION_LIBRARY_SCALARS_H
#define STREW_CONVERSION_LIBRARY_SCALARS_H

#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::strew {

/// Rewrites scalar arithmetic into what LLVM vectorises on any processor and compiles without its
/// helper library: complex numbers become their parts, narrow floats are computed in f32, and the
/// common functions of f32 become polynomials. The rest of `math` calls libm.
LogicalResult expandScalars(ModuleOp module);

/// A part of that which all targets share: 8-bit floats are held as bytes, and computed in f32.
void emulateFloat8(Operation *root);

/// Another: an integer divisor of 0, or one that would overflow,
/// acts as 1.
void guardDivisions(Operation *root);

/// Converts all of `root` to the LLVM dialect, with a target's `patterns` and those for scalars.
LogicalResult convertWithScalars(Operation *root, const ConversionTarget &target,
                                 const LLVMTypeConverter &types, RewritePatternSet patterns);

} // namespace mlir::strew

#endif // STREW_CONVERSION_LIBRARY_SCALARS_H
