// Lowers `strew.checked_index`, so that an index is checked once and not once for each element.
//
// In an embedding, `out[i, j] = table[checked(ids[i]), j]`, the index depends only on the loop i.
// So a new op before it runs over i alone and asserts, and the lookup itself only clamps the index.
// That leaves the lookup without side effects, so it can still be fused and vectorised.

#ifndef STREW_CONVERSION_FUSE_CHECKEDINDICES_H
#define STREW_CONVERSION_FUSE_CHECKEDINDICES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::strew {

/// All linalg ops must be generic ones.
void lowerCheckedIndices(func::FuncOp function);

} // namespace mlir::strew

#endif // STREW_CONVERSION_FUSE_CHECKEDINDICES_H
