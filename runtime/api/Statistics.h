#ifndef STREW_RUNTIME_API_STATISTICS_H
#define STREW_RUNTIME_API_STATISTICS_H

#include "runtime/backend/Backend.h"

#include "absl/status/statusor.h"

#include <cstdint>
#include <vector>

namespace strew::runtime {

/// The counts of a launch, each from the rank where it is most.
struct Statistics {
  struct Collective {
    /// In the descriptor's table of collectives.
    int64_t index = 0;
    int64_t bytes = 0;
    int64_t count = 1;

    auto operator<=>(const Collective &) const = default;
  };

  std::vector<Collective> collectives;
  int64_t flops = 0;
  int64_t allocatedBytes = 0;
  double seconds = 0;
};

/// Of a launch that has ended. All processes call this together.
absl::StatusOr<Statistics> gatherStatistics(Backend &backend, RankCalls ranks);

} // namespace strew::runtime

#endif // STREW_RUNTIME_API_STATISTICS_H
