// What can be told about floats before the program runs. Each function takes a scalar, or a tensor
// of all of whose elements it then speaks, and looks back only a few ops.

#ifndef STREW_DIALECT_RULES_KNOWNFLOATS_H
#define STREW_DIALECT_RULES_KNOWNFLOATS_H

#include "mlir/IR/Value.h"
#include "llvm/ADT/APFloat.h"

#include <optional>

namespace mlir::strew {

/// The constant that `value` is, perhaps after a cast, a fill, a broadcast or a view.
std::optional<APFloat> getUniformFloat(Value value);

/// The largest finite magnitude in `value`, if it is a constant of any elements.
std::optional<APFloat> getLargestMagnitude(Value value);

/// Whether `value` cannot be -0, as a sum that starts from +0 cannot.
bool isNeverNegativeZero(Value value);

} // namespace mlir::strew

#endif // STREW_DIALECT_RULES_KNOWNFLOATS_H
