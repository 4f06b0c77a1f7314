#ifndef STREW_DIALECT_AXISSET_H
#define STREW_DIALECT_AXISSET_H

#include "dialect/Dialect.h"

#include <bitset>

namespace mlir::strew {

/// Whole axes of a mesh, by their numbers.
using AxisSet = std::bitset<kMaxMeshAxes>;

} // namespace mlir::strew

#endif // STREW_DIALECT_AXISSET_H
