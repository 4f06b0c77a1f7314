#ifndef STREW_TRANSFORMS_PLAN_TYPICALSIZES_H
#define STREW_TRANSFORMS_PLAN_TYPICALSIZES_H

#include "transforms/plan/Graph.h"

namespace mlir::strew {

/// Gives each node its `priced` rule, in which the sizes that follow from the arguments'
/// `strew.typical` take the place of dynamic ones.
void priceAtTypicalSizes(Graph &graph);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PLAN_TYPICALSIZES_H
