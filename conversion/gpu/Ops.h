#ifndef STREW_CONVERSION_GPU_OPS_H
#define STREW_CONVERSION_GPU_OPS_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "conversion/gpu/Dialect.h.inc"

#define GET_OP_CLASSES
#include "conversion/gpu/Ops.h.inc"

namespace mlir::strew::cuda {

/// On the module: the messages of its kernels' assertions.
inline constexpr StringLiteral kAssertionsAttr = "strew_cuda.assertions";
/// On a product.
inline constexpr StringLiteral kTf32Attr = "strew_cuda.tf32";

/// Moves `op` into a new `CublasOp`, `CudnnOp` or `NcclOp`, in its place.
template <typename CallOp>
CallOp wrapIn(Operation *op) {
  OpBuilder builder(op);
  auto call = builder.create<CallOp>(op->getLoc(), builder.getType<gpu::AsyncTokenType>(), Value());
  Block &body = call.getBodyRegion().emplaceBlock();
  op->moveBefore(&body, body.end());
  return call;
}

} // namespace mlir::strew::cuda

#endif // STREW_CONVERSION_GPU_OPS_H
