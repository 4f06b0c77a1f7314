#ifndef STREW_TRANSFORMS_SOLVE_LIFETIMES_H
#define STREW_TRANSFORMS_SOLVE_LIFETIMES_H

#include "transforms/plan/Formulation.h"
#include "transforms/plan/Graph.h"

#include <vector>

namespace mlir::strew {

/// For each net, when its buffers are live. It approximates the report's `peak_bytes` by terms that
/// depend on at most two choices each, so a plan's real peak still has to be checked.
std::vector<Lifetime> getLifetimes(const Graph &graph);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_SOLVE_LIFETIMES_H
