#ifndef STREW_TOOLS_MAINS_CALIBRATE_H
#define STREW_TOOLS_MAINS_CALIBRATE_H

#include "mlir/Support/LLVM.h"

#include <cstdint>
#include <optional>
#include <string>

namespace mlir::strew {

/// Compiles MLIR text for the machine's ranks, and gives the median seconds of its runs.
using Stopwatch = function_ref<std::optional<double>(const std::string &program)>;

/// A hardware profile as JSON, from small programs that all `ranks` run at once.
std::optional<std::string> calibrate(int64_t ranks, bool isGpu, Stopwatch time);

} // namespace mlir::strew

#endif // STREW_TOOLS_MAINS_CALIBRATE_H
