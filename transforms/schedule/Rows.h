// How an op works on rows. A tensor's *rows* are its first so many dimensions, as one: a tensor of
// 2 x 8 x 100 and its view of 16 x 100 have the same 16 rows, in two dimensions and in one.

#ifndef STREW_TRANSFORMS_SCHEDULE_ROWS_H
#define STREW_TRANSFORMS_SCHEDULE_ROWS_H

#include "mlir/IR/Operation.h"
#include "llvm/ADT/MapVector.h"

#include <optional>

namespace mlir::strew {

/// For each tensor, how many of its dimensions are rows. One with none is needed whole by each row,
/// or is a sum over all rows.
using RowDims = llvm::MapVector<Value, unsigned>;

/// Those of all tensors that `op` uses and makes, given that one of them has `count`. Nothing if
/// the op cannot run on a range of the rows.
std::optional<RowDims> followRows(Operation *op, Value known, unsigned count);

/// A size of a tensor, in terms of what the ops that make it are given.
OpFoldResult findSizeBefore(OpBuilder &builder, Value tensor, unsigned dim);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_SCHEDULE_ROWS_H
