#ifndef STREW_RUNTIME_CUDA_COMMUNICATORS_H
#define STREW_RUNTIME_CUDA_COMMUNICATORS_H

#include "runtime/cuda/Gpu.h"
#include "runtime/cuda/Waiter.h"
#include "runtime/cuda/Watchdog.h"

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

#include <nccl.h>

#include <cstdint>
#include <map>
#include <span>
#include <vector>

namespace strew::cuda {

/// One rank's communicators: one for each way of grouping ranks, split from that of all ranks.
///
/// That parent is non-blocking, so that making communicators has a deadline. It carries no traffic,
/// so it survives a stuck collective and may be the caller's. The others block, since NCCL would
/// else start a thread for each of their collectives.
class Communicators {
public:
  Communicators(const Gpu &gpu, Waiter waiter)
      : gpu(gpu), waiter(waiter), watchdog(waiter, [this] { abortGroups(); }) {}
  Communicators(const Communicators &) = delete;

  bool hasParent() const { return parent != nullptr; }
  void borrowParent(ncclComm_t communicator) { parent = communicator; }
  absl::Status makeParent(const ncclUniqueId &id, int64_t rankCount);

  /// Makes the communicator of `group`, which has this rank, unless it exists. All ranks call this
  /// together, and `key` is the group that has rank 0.
  absl::Status connect(const std::vector<int64_t> &key, std::span<const int64_t> group);
  bool contains(const std::vector<int64_t> &key) const { return groups.contains(key); }

  /// Gives a group's communicator to `calls`, and aborts all groups if those pass the deadline.
  absl::Status enqueue(const std::vector<int64_t> &key,
                       absl::FunctionRef<absl::Status(ncclComm_t)> calls);
  /// An error of work that is already enqueued.
  absl::Status health() const;

  /// Ends idle groups. An abort would drop messages that have yet to leave the machine, and end a
  /// borrowed parent too if that shares its resources.
  void destroyGroups();
  /// Ends all traffic. Groups must be connected again.
  void abortGroups();
  /// How often that has happened.
  int64_t generation() const { return aborts; }
  /// Also drops the parent, unless it is the caller's.
  void abortAll();

private:
  absl::Status awaitParent(ncclResult_t result, const char *call) const;
  using Ending = absl::Status (*)(std::span<const ncclComm_t>);
  void endGroups(Ending end);

  const Gpu &gpu;
  Waiter waiter;
  ncclComm_t parent = nullptr;
  bool ownsParent = false;
  int64_t aborts = 0;
  /// NCCL writes this from a thread of its own, perhaps after `connect` has given up.
  ncclComm_t splitting = nullptr;
  std::map<std::vector<int64_t>, ncclComm_t> groups;
  Watchdog watchdog;
};

} // namespace strew::cuda

#endif // STREW_RUNTIME_CUDA_COMMUNICATORS_H
