#include "runtime/cuda/Communicators.h"

#include "runtime/cuda/Status.h"

#include <atomic>
#include <utility>

namespace strew::cuda {

static ncclConfig_t nonBlocking() {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  return config;
}

absl::Status Communicators::makeParent(const ncclUniqueId &id, int64_t rankCount) {
  ncclConfig_t config = nonBlocking();
  ownsParent = true;
  ncclResult_t result = ncclCommInitRankConfig(&parent, static_cast<int>(rankCount), id,
                                               static_cast<int>(rank), &config);
  return settle(parent, result, "ncclCommInitRankConfig");
}

absl::Status Communicators::connect(const std::vector<int64_t> &key,
                                    std::span<const int64_t> group) {
  if (groups.contains(key))
    return absl::OkStatus();
  ncclConfig_t config = nonBlocking();
  splitting = nullptr;
  ncclResult_t result = ncclCommSplit(parent, static_cast<int>(group.front()),
                                      static_cast<int>(rank), &splitting, &config);
  STREW_RETURN_IF_ERROR(settle(parent, result, "ncclCommSplit"));
  std::atomic_ref made(splitting);
  STREW_RETURN_IF_ERROR(waiter.until("ncclCommSplit", [&] { return made.load() != nullptr; }));
  groups[key] = made.load();
  return settle(made.load(), ncclInProgress, "ncclCommSplit");
}

absl::Status Communicators::settle(ncclComm_t communicator, ncclResult_t result,
                                   const char *call) const {
  if (result != ncclInProgress)
    return check(result, call);
  return waiter.until(call, [&]() -> absl::StatusOr<bool> {
    STREW_CHECK_CALL(ncclCommGetAsyncError, communicator, &result);
    STREW_RETURN_IF_ERROR(check(result, call));
    return result == ncclSuccess;
  });
}

absl::Status Communicators::health() const {
  for (const auto &[key, communicator] : groups) {
    ncclResult_t result = ncclSuccess;
    STREW_CHECK_CALL(ncclCommGetAsyncError, communicator, &result);
    STREW_RETURN_IF_ERROR(check(result, "an NCCL collective"));
  }
  return absl::OkStatus();
}

void Communicators::abortGroups() {
  ++aborts;
  for (const auto &[key, communicator] : std::exchange(groups, {}))
    ncclCommAbort(communicator);
}

void Communicators::abortAll() {
  abortGroups();
  if (ownsParent && parent)
    ncclCommAbort(std::exchange(parent, nullptr));
}

} // namespace strew::cuda
