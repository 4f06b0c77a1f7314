#ifndef STREW_CONVERSION_FUSE_MERGEPRODUCTS_H
#define STREW_CONVERSION_FUSE_MERGEPRODUCTS_H

#include "dialect/analysis/HostOptions.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::strew {

/// Makes one einsum of those that multiply the same tensor by weights, where that saves time.
void mergeProducts(func::FuncOp function, const HostOptions &options);

} // namespace mlir::strew

#endif // STREW_CONVERSION_FUSE_MERGEPRODUCTS_H
