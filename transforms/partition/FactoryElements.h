// Computes a rank's piece of a factory element by element, where its ops cannot make just that
// piece: a slice of an iota, say, or a view whose sharding its input cannot have.

#ifndef STREW_TRANSFORMS_PARTITION_FACTORYELEMENTS_H
#define STREW_TRANSFORMS_PARTITION_FACTORYELEMENTS_H

#include "transforms/partition/GlobalSizes.h"
#include "transforms/partition/LocalBuilder.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::strew {

/// False for a constant and for its views and slices, which are there already.
bool isComputedByElement(Value factory);

/// `scalars` maps the source program's scalars to the local program's. `makeWhole` is for the
/// factories among its operands whose elements can only be looked up.
Value computeByElement(LocalBuilder &builder, const GlobalSizes &sizes, const IRMapping &scalars,
                       Value factory, const Sharding &sharding,
                       function_ref<Value(Value)> makeWhole);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PARTITION_FACTORYELEMENTS_H
