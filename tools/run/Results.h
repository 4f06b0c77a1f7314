#ifndef STREW_TOOLS_RUN_RESULTS_H
#define STREW_TOOLS_RUN_RESULTS_H

#include "runtime/collectives/Elements.h"
#include "tools/run/Instance.h"

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

#include <cstdint>

namespace strew::run {

enum class Gathering : uint8_t {
  /// Each element once, in a process that holds it.
  OnceInPlace,
  /// Every replica of each element, in the process of rank 0.
  AllAtFirstRank,
};

/// Gets `count` elements of the result's local type, which `piece` holds. The first has the number
/// `first` in the row-major whole, and they are `step` apart there.
using RowVisitor = absl::FunctionRef<absl::Status(const Piece &piece, int64_t first, int64_t step,
                                                  runtime::Row row, int64_t count)>;

/// Visits a result's values, with partial ones combined. No process holds more than a few pieces.
absl::Status visitResult(const Instance &instance, const Tensor &result, Gathering gathering,
                         RowVisitor visitor);

} // namespace strew::run

#endif // STREW_TOOLS_RUN_RESULTS_H
