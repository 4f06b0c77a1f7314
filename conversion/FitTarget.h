#ifndef STREW_CONVERSION_FITTARGET_H
#define STREW_CONVERSION_FITTARGET_H

#include "conversion/Backend.h"

#include <cstdint>
#include <memory>
#include <vector>

namespace mlir::strew {

/// `--strew-fit-target` with all options of planning. It gives `reports`, if that is not null.
std::unique_ptr<Pass> createFitTarget(const SpmdOptions &options, Target target,
                                      std::vector<Report> *reports);

/// What a rank will hold for a local function, by a trial of the back end's passes.
int64_t heldBytes(Operation *local, Target target);

} // namespace mlir::strew

#endif // STREW_CONVERSION_FITTARGET_H
