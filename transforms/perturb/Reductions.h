#ifndef STREW_TRANSFORMS_PERTURB_REDUCTIONS_H
#define STREW_TRANSFORMS_PERTURB_REDUCTIONS_H

#include "dialect/OrderedOps.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::strew {

/// Adds noise to the results of a generic op with reduction loops, as large as another order of its
/// terms could make the error.
void perturbReduction(linalg::LinalgOp op, Value seed, bool allowsTf32);

/// The same for a scan.
void perturbScan(ScanOp op, Value seed);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_PERTURB_REDUCTIONS_H
