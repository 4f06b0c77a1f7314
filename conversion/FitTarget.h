#ifndef STREW_CONVERSION_FITTARGET_H
#define STREW_CONVERSION_FITTARGET_H

#include "transforms/Passes.h"

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

namespace mlir::strew {

/// Plans, partitions and reports, and then asks `heldBytes` what a rank will really hold for each
/// local function. The reports include that. If it breaks the memory limit, the planner runs again
/// with less room, so the planner itself knows no back end.
std::unique_ptr<Pass> createFitTargetPass(SpmdOptions options,
                                          std::function<int64_t(Operation *)> heldBytes,
                                          std::vector<Report> *reports);

} // namespace mlir::strew

#endif // STREW_CONVERSION_FITTARGET_H
