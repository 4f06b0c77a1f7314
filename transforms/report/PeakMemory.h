#ifndef STREW_TRANSFORMS_REPORT_PEAKMEMORY_H
#define STREW_TRANSFORMS_REPORT_PEAKMEMORY_H

#include "transforms/plan/FirstRank.h"
#include "transforms/report/Report.h"

#include <vector>

namespace mlir::strew {

/// What is live when the most bytes are, along a local program, largest first. The caller's
/// buffers, for arguments and results, and constants are live throughout. Views and `tensor.empty`
/// are free, and an op writes into its destination if nothing else needs that.
std::vector<Report::Share> getPeakShares(func::FuncOp local, const FirstRank &rank);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_REPORT_PEAKMEMORY_H
