#ifndef STREW_CONVERSION_FUSE_PREPARE_H
#define STREW_CONVERSION_FUSE_PREPARE_H

#include "conversion/fuse/HostOptions.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::strew {

/// Counts the flops of a local program, and then leaves it fewer kinds of ops: all computing is
/// `linalg.generic` with linear maps, and all joining is `tensor.insert_slice`.
LogicalResult prepareForHost(func::FuncOp function, const HostOptions &options);

} // namespace mlir::strew

#endif // STREW_CONVERSION_FUSE_PREPARE_H
