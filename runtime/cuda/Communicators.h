#ifndef STREW_RUNTIME_CUDA_COMMUNICATORS_H
#define STREW_RUNTIME_CUDA_COMMUNICATORS_H

#include "runtime/cuda/Gpu.h"
#include "runtime/cuda/Waiter.h"

#include "absl/status/status.h"

#include <nccl.h>

#include <cstdint>
#include <map>
#include <span>
#include <vector>

namespace strew::cuda {

/// One rank's communicators: one for each way of grouping ranks, split from that of all ranks. They
/// are non-blocking, since only those can be aborted safely. The parent carries no traffic, so it
/// survives a stuck collective and may be the caller's.
class Communicators {
public:
  Communicators(const Gpu &gpu, Waiter waiter) : gpu(gpu), waiter(waiter) {}
  Communicators(const Communicators &) = delete;

  bool hasParent() const { return parent != nullptr; }
  void borrowParent(ncclComm_t communicator) { parent = communicator; }
  absl::Status makeParent(const ncclUniqueId &id, int64_t rankCount);

  /// Makes the communicator of `group`, which has this rank, unless it exists. All ranks call this
  /// together, and `key` is the group that has rank 0.
  absl::Status connect(const std::vector<int64_t> &key, std::span<const int64_t> group);
  bool contains(const std::vector<int64_t> &key) const { return groups.contains(key); }
  ncclComm_t find(const std::vector<int64_t> &key) const { return groups.at(key); }

  /// Waits until the call that returned `result` has enqueued its work.
  absl::Status settle(ncclComm_t communicator, ncclResult_t result, const char *call) const;
  /// An error of work that is already enqueued.
  absl::Status health() const;

  /// Gives what is sent a moment to arrive. A rank's work ends before its messages have left the
  /// machine, and aborting would drop them.
  absl::Status flush() const;

  /// Ends all traffic. Groups must be connected again.
  void abortGroups();
  /// How often that has happened.
  int64_t generation() const { return aborts; }
  /// Also drops the parent, unless it is the caller's. This is the way to end: unlike
  /// ncclCommDestroy, it does not wait for work to end.
  void abortAll();

private:
  const Gpu &gpu;
  Waiter waiter;
  ncclComm_t parent = nullptr;
  bool ownsParent = false;
  int64_t aborts = 0;
  /// NCCL writes this from a thread of its own, perhaps after `connect` has given up.
  ncclComm_t splitting = nullptr;
  std::map<std::vector<int64_t>, ncclComm_t> groups;
};

} // namespace strew::cuda

#endif // STREW_RUNTIME_CUDA_COMMUNICATORS_H
