// What back ends need to read the local program, which docs/local-program.md describes.

#ifndef STREW_DIALECT_LOCALPROGRAM_H
#define STREW_DIALECT_LOCALPROGRAM_H

#include "dialect/Dialect.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/PatternMatch.h"

namespace mlir::strew {

/// The mesh of that name that `user` sees.
Mesh getMesh(Operation *user, FlatSymbolRefAttr name);

/// The mesh of a function that has `strew.partitioned`.
Mesh getMesh(func::FuncOp function);

/// The axis on which `op` gives a rank's coordinate.
SubAxis getAxis(AxisIndexOp op);

ArrayAttr getAxisNames(MLIRContext *context, const Mesh &mesh, const Axes &axes);

/// What `op` moves. Where its shape is dynamic, `op.getSizes()` has the sizes.
Transfer getTransfer(CollectiveOpInterface op);

/// The shape of the transfer's result that all ranks share: dynamic where they differ.
::strew::Shape commonTargetShape(const Transfer &transfer);

/// Moves collectives of one kind and group into a start at the builder's place, and gives their
/// users the results of a wait right after it. The caller then moves the two apart.
WaitOp startTogether(OpBuilder &builder, ArrayRef<CollectiveOpInterface> collectives);

/// Leaves the collectives where their start was.
void inlineStart(WaitOp wait);

/// Replaces `op` with a `tensor.extract_slice` where the part is a box, and otherwise with a
/// `linalg.generic` that gathers it. Offsets are `arith` on `strew.axis_index`.
void expandLocalSlice(RewriterBase &rewriter, LocalSliceOp op);

/// The sizes of the result of `op`, in terms of its operands.
SmallVector<OpFoldResult> getEinsumSizes(OpBuilder &builder, EinsumOp op);

/// Replaces `op` with a `linalg.generic` that adds into zeros of the result's type, and returns it.
linalg::GenericOp lowerEinsum(RewriterBase &rewriter, EinsumOp op);

} // namespace mlir::strew

#endif // STREW_DIALECT_LOCALPROGRAM_H
