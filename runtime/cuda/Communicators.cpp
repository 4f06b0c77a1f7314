#include "runtime/cuda/Communicators.h"

#include "runtime/cuda/Status.h"

#include <atomic>
#include <chrono>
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
                                               static_cast<int>(gpu.rank), &config);
  return settle(parent, result, "ncclCommInitRankConfig");
}

absl::Status Communicators::connect(const std::vector<int64_t> &key,
                                    std::span<const int64_t> group) {
  if (groups.contains(key))
    return absl::OkStatus();
  ncclConfig_t config = nonBlocking();
  splitting = nullptr;
  ncclResult_t result = ncclCommSplit(parent, static_cast<int>(group.front()),
                                      static_cast<int>(gpu.rank), &splitting, &config);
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

absl::Status Communicators::flush() const {
  constexpr std::chrono::seconds kPatience(5);
  Waiter::Clock::time_point start = Waiter::Clock::now();
  for (const auto &[key, communicator] : groups)
    STREW_CHECK_CALL(ncclCommFinalize, communicator);
  for (const auto &[key, communicator] : groups) {
    for (ncclResult_t result = ncclInProgress;
         result == ncclInProgress && Waiter::Clock::now() - start < kPatience;
         Waiter::pause(start)) {
      STREW_CHECK_CALL(ncclCommGetAsyncError, communicator, &result);
      STREW_RETURN_IF_ERROR(check(result, "ncclCommFinalize"));
    }
  }
  return absl::OkStatus();
}

void Communicators::abortGroups() {
  ++aborts;
  if (groups.empty())
    return;
  // An abort waits for the device, and so for a collective that is stuck in another communicator.
  absl::Status started = check(ncclGroupStart(), "ncclGroupStart");
  gpu.warn(started);
  for (const auto &[key, communicator] : std::exchange(groups, {}))
    gpu.warn(STREW_CALL(ncclCommAbort, communicator));
  if (started.ok())
    gpu.warn(check(ncclGroupEnd(), "ncclGroupEnd"));
}

void Communicators::abortAll() {
  abortGroups();
  if (ownsParent && parent)
    gpu.warn(STREW_CALL(ncclCommAbort, std::exchange(parent, nullptr)));
}

} // namespace strew::cuda
