#include "runtime/cuda/Communicators.h"

#include "runtime/cuda/Status.h"

#include <atomic>
#include <chrono>
#include <future>
#include <thread>
#include <utility>

namespace strew::cuda {

static ncclConfig_t configThatBlocks(bool blocks) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = blocks ? 1 : 0;
  return config;
}

absl::Status Communicators::makeParent(const ncclUniqueId &id, int64_t rankCount) {
  ncclConfig_t config = configThatBlocks(false);
  ownsParent = true;
  return awaitParent(ncclCommInitRankConfig(&parent, static_cast<int>(rankCount), id,
                                            static_cast<int>(gpu.rank), &config),
                     "ncclCommInitRankConfig");
}

absl::Status Communicators::connect(const std::vector<int64_t> &key,
                                    std::span<const int64_t> group) {
  if (groups.contains(key))
    return absl::OkStatus();
  ncclConfig_t config = configThatBlocks(true);
  splitting = nullptr;
  STREW_RETURN_IF_ERROR(awaitParent(ncclCommSplit(parent, static_cast<int>(group.front()),
                                                  static_cast<int>(gpu.rank), &splitting, &config),
                                    "ncclCommSplit"));
  groups[key] = std::atomic_ref(splitting).load();
  return absl::OkStatus();
}

// A split returns success while it is still in progress, and only its parent learns of a failure.
absl::Status Communicators::awaitParent(ncclResult_t result, const char *call) const {
  STREW_RETURN_IF_ERROR(check(result, call));
  return waiter.until(call, [&]() -> absl::StatusOr<bool> {
    STREW_CHECK_CALL(ncclCommGetAsyncError, parent, &result);
    if (result == ncclInvalidUsage)
      return absl::InvalidArgumentError(
          absl::StrCat(call, " failed: invalid usage; do two ranks share a GPU?"));
    STREW_RETURN_IF_ERROR(check(result, call));
    return result == ncclSuccess;
  });
}

absl::Status Communicators::enqueue(const std::vector<int64_t> &key,
                                    absl::FunctionRef<absl::Status(ncclComm_t)> calls) {
  ncclComm_t communicator = groups.at(key);
  return watchdog.guard("a collective", [&] { return calls(communicator); });
}

absl::Status Communicators::health() const {
  for (const auto &[key, communicator] : groups) {
    ncclResult_t result = ncclSuccess;
    STREW_CHECK_CALL(ncclCommGetAsyncError, communicator, &result);
    STREW_RETURN_IF_ERROR(check(result, "an NCCL collective"));
  }
  return absl::OkStatus();
}

// Either ending waits until the caller has destroyed every graph that captured a collective, so it
// gets a thread to leave behind. An abort has stopped the device's work long before that.
void Communicators::endGroups(Ending end) {
  constexpr std::chrono::seconds kPatience(3);
  if (groups.empty())
    return;
  std::vector<ncclComm_t> ended;
  for (const auto &[key, communicator] : std::exchange(groups, {}))
    ended.push_back(communicator);
  std::packaged_task<absl::Status()> task([end, ended, ordinal = gpu.ordinal] {
    absl::Status status = STREW_CALL(cudaSetDevice, ordinal);
    status.Update(end(ended));
    return status;
  });
  std::future<absl::Status> outcome = task.get_future();
  std::thread(std::move(task)).detach();
  if (outcome.wait_for(kPatience) == std::future_status::ready)
    gpu.warn(outcome.get());
}

void Communicators::destroyGroups() {
  endGroups([](std::span<const ncclComm_t> ended) {
    absl::Status status;
    for (ncclComm_t communicator : ended)
      status.Update(STREW_CALL(ncclCommDestroy, communicator));
    return status;
  });
}

void Communicators::abortGroups() {
  ++aborts;
  endGroups([](std::span<const ncclComm_t> ended) {
    // An abort waits for the device, and so for a collective that is stuck in another communicator.
    const absl::Status started = check(ncclGroupStart(), "ncclGroupStart");
    absl::Status status = started;
    for (ncclComm_t communicator : ended)
      status.Update(STREW_CALL(ncclCommAbort, communicator));
    if (started.ok())
      status.Update(check(ncclGroupEnd(), "ncclGroupEnd"));
    return status;
  });
}

void Communicators::abortAll() {
  abortGroups();
  if (ownsParent && parent)
    gpu.warn(STREW_CALL(ncclCommAbort, std::exchange(parent, nullptr)));
}

} // namespace strew::cuda
