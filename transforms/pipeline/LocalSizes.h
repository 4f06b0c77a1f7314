#ifndef STREW_TRANSFORMS_PIPELINE_LOCALSIZES_H
#define STREW_TRANSFORMS_PIPELINE_LOCALSIZES_H

#include "mlir/IR/Builders.h"

namespace mlir::strew {

/// The sizes of a tensor at the top of a local function, in terms of scalars that do not need it or
/// its inputs, so that the rank which receives it can compute them. Nothing if no rule gives them.
/// New ops go before the tensor's own.
std::optional<SmallVector<OpFoldResult>> findLocalSizes(Value tensor);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PIPELINE_LOCALSIZES_H
