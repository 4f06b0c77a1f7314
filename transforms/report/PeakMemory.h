#ifndef STREW_TRANSFORMS_REPORT_PEAKMEMORY_H
#define STREW_TRANSFORMS_REPORT_PEAKMEMORY_H

#include "transforms/report/FirstRank.h"

#include <cstdint>

namespace mlir::strew {

/// The most bytes that are live at once along a local program. The caller's buffers, for arguments
/// and results, and constants are live throughout. Views and `tensor.empty` are free, and an op
/// writes into its destination if nothing else needs that.
int64_t getPeakBytes(func::FuncOp local, const FirstRank &rank);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_REPORT_PEAKMEMORY_H
