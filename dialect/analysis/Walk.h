#ifndef STREW_DIALECT_ANALYSIS_WALK_H
#define STREW_DIALECT_ANALYSIS_WALK_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

#include <type_traits>

namespace mlir::strew {

/// As `root->walk(visit)`, but passes over the bodies of linalg ops. They hold most of a program's
/// ops, and none that is planned or communicates.
template <typename Visit>
void walkOutsideBodies(Operation *root, const Visit &visit) {
  using Wanted = typename llvm::function_traits<Visit>::template arg_t<0>;
  if (root->getNumRegions() > 0 && !isa<linalg::LinalgOp>(root))
    for (Region &region : root->getRegions())
      for (Block &block : region)
        for (Operation &op : llvm::make_early_inc_range(block))
          walkOutsideBodies(&op, visit);
  if constexpr (std::is_pointer_v<Wanted>)
    visit(root);
  else if (auto op = dyn_cast<Wanted>(root))
    visit(op);
}

} // namespace mlir::strew

#endif // STREW_DIALECT_ANALYSIS_WALK_H
