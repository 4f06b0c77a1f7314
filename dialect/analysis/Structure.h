// What kind of work a linalg op is.

#ifndef STREW_DIALECT_ANALYSIS_STRUCTURE_H
#define STREW_DIALECT_ANALYSIS_STRUCTURE_H

#include "dialect/analysis/HostOptions.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "llvm/ADT/SmallBitVector.h"

namespace mlir::strew {

/// The operands in `outs`. Upstream's accessors make an attribute on every call.
MutableArrayRef<OpOperand> outputsOf(linalg::LinalgOp op);
bool isOutput(linalg::LinalgOp op, OpOperand &use);

/// The loops that are, on their own, one of the map's results.
llvm::SmallBitVector loopsIndexing(AffineMap map);

/// The loops of size 1.
llvm::SmallBitVector unitLoops(linalg::LinalgOp op);

/// The loops whose iterations write different elements of every output, and those of size 1. This
/// follows from the maps, whatever the iterator types say.
llvm::SmallBitVector parallelLoops(linalg::LinalgOp op);

/// Each iteration writes its own element of every output, and none is left out.
bool isPointwise(linalg::LinalgOp op);

/// Some output moves with a loop that is not parallel, or is written only in part.
bool scatters(linalg::LinalgOp op);

/// The operand of a transpose, broadcast or copy; otherwise null.
OpOperand *viewedOperand(linalg::LinalgOp op);

/// A contraction that is a matrix product or matrix-vector product of types that BLAS takes.
bool isBlasProduct(linalg::LinalgOp op, const HostOptions &options);

/// Whether the user needs the tensor's elements, and not just its sizes.
bool readsElements(OpOperand &use);

/// For a reshape that only splits dimensions or adds and drops ones of size 1: the source's indices
/// in terms of the result's. Otherwise null.
AffineMap splittingMap(ShapedType source, ShapedType result);

} // namespace mlir::strew

#endif // STREW_DIALECT_ANALYSIS_STRUCTURE_H
