#ifndef STREW_DIALECT_RULES_TENSORS_H
#define STREW_DIALECT_RULES_TENSORS_H

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Value.h"

namespace mlir::strew {

/// Whether `value` is something that has a sharding.
inline bool isTensor(Value value) { return isa<RankedTensorType>(value.getType()); }

inline RankedTensorType typeOf(Value tensor) { return cast<RankedTensorType>(tensor.getType()); }

} // namespace mlir::strew

#endif // STREW_DIALECT_RULES_TENSORS_H
