#ifndef STREW_RUNTIME_CPU_COLLECTIVES_H
#define STREW_RUNTIME_CPU_COLLECTIVES_H

#include "runtime/Abi.h"
#include "runtime/backend/Backend.h"
#include "runtime/collectives/BlockWalk.h"
#include "runtime/collectives/Plan.h"

#include "absl/status/status.h"

#include <cstdint>
#include <memory>
#include <vector>

namespace strew::runtime::cpu {

/// How the ranks of a context reach each other.
class Collectives {
public:
  virtual ~Collectives() = default;

  /// Returns when `target` is complete and no peer needs `sources` any more.
  virtual absl::Status perform(int64_t rank, Plan &plan, const abi::Buffer *sources,
                               const abi::Buffer &target) = 0;
  virtual bool readsAbridgedPlans() const { return false; }
  /// Before the ranks of a launch start.
  virtual void reset() {}
  /// Ends the waits of all ranks. Any thread may call it.
  virtual void interrupt() {}
};

/// Ranks read and write each other's buffers. Those that `spin` have cores of their own.
std::unique_ptr<Collectives> makeSharedMemoryCollectives(Backend &backend, bool spin);

/// Ranks send packets through the back end's `Processes`. All make theirs together.
absl::StatusOr<std::unique_ptr<Collectives>> makeMessageCollectives(Backend &backend);

/// A block of a rank's target, and the peers whose sources it copies or combines.
struct Delivery {
  BlockWalk walk;
  int source = 0;
  /// In increasing order, which is the order of combining. There is one unless the plan reduces.
  std::vector<int64_t> senders;
};

std::vector<Delivery> deliveriesOf(const Plan &plan);

/// The part of [0, size) that member `index` of `count` reduces.
Range shareOf(int64_t size, int64_t index, int64_t count);

} // namespace strew::runtime::cpu

#endif // STREW_RUNTIME_CPU_COLLECTIVES_H
