// The expansions of dialect/OrderedOps.h into loop nests, which both targets make kernels of. Each
// builds before the op, and gives the values of its results.

#ifndef STREW_CONVERSION_FUSE_ORDEREDOPS_H
#define STREW_CONVERSION_FUSE_ORDEREDOPS_H

#include "dialect/OrderedOps.h"

#include "mlir/IR/Builders.h"

namespace mlir::strew {

SmallVector<Value> expandScan(OpBuilder &builder, ScanOp op);
SmallVector<Value> expandSort(OpBuilder &builder, SortOp op);
SmallVector<Value> expandTopK(OpBuilder &builder, TopKOp op);

} // namespace mlir::strew

#endif // STREW_CONVERSION_FUSE_ORDEREDOPS_H
