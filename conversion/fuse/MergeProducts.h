#ifndef STREW_CONVERSION_FUSE_MERGEPRODUCTS_H
#define STREW_CONVERSION_FUSE_MERGEPRODUCTS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::strew {

/// Makes one einsum of those that multiply the same tensor by weights which pointwise ops make.
void mergeProducts(func::FuncOp function);

} // namespace mlir::strew

#endif // STREW_CONVERSION_FUSE_MERGEPRODUCTS_H
