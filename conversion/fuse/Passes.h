// The passes that prepare a local program, still on tensors. conversion/Passes.td shows each.

#ifndef STREW_CONVERSION_FUSE_PASSES_H
#define STREW_CONVERSION_FUSE_PASSES_H

#include "dialect/analysis/HostOptions.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::strew {

/// On an op whose result is never stored: each kernel that needs an element computes it.
inline constexpr StringLiteral kFusedAttr = "strew_host.fused";

void generalize(func::FuncOp function, const HostOptions &options);
void expandScatters(func::FuncOp function, const HostOptions &options);
void simplifyBodies(func::FuncOp function);
void markFusedOps(func::FuncOp function, const HostOptions &options);

} // namespace mlir::strew

#endif // STREW_CONVERSION_FUSE_PASSES_H
