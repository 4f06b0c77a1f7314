#ifndef STREW_TRANSFORMS_SOLVE_LOOPS_H
#define STREW_TRANSFORMS_SOLVE_LOOPS_H

#include "transforms/plan/CostModel.h"
#include "transforms/plan/Graph.h"

#include <cstdint>

namespace mlir::strew {

/// What a loop does not change is redistributed before it, and then lives as long as the loop. If
/// no plan fits `memoryLimit` that way, this puts such tensors behind barriers in the loops, so
/// that each iteration redistributes them for itself. Tells whether it did, which outdates `graph`.
bool unhoistIfNeeded(const Graph &graph, const CostModel &model, int64_t memoryLimit);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_SOLVE_LOOPS_H
