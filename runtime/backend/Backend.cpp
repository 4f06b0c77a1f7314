#include "runtime/backend/Backend.h"

#include <algorithm>
#include <utility>

namespace strew::runtime {

absl::StatusOr<double> Backend::seconds(RankCalls ranks) {
  auto start = ranks.front()->counts().start;
  auto end = ranks.front()->counts().end;
  for (const std::unique_ptr<RankCall> &rank : ranks) {
    start = std::min(start, rank->counts().start);
    end = std::max(end, rank->counts().end);
  }
  return std::chrono::duration<double>(end - start).count();
}

absl::StatusOr<std::vector<int64_t>> Backend::allGather(std::span<const int64_t> words) {
  if (settings.processes)
    return settings.processes->allGather(words);
  return std::vector(words.begin(), words.end());
}

void Backend::fail(absl::Status error) {
  {
    const std::scoped_lock lock(mutex);
    firstError.Update(std::move(error));
    failed = true;
  }
  wake();
}

absl::Status Backend::failure() const {
  const std::scoped_lock lock(mutex);
  return firstError;
}

void Backend::clearFailure() {
  const std::scoped_lock lock(mutex);
  firstError = absl::OkStatus();
  failed = false;
}

absl::Status Backend::checkProcess() const {
  const pid_t self = getpid();
  if (self != creator && !survivesFork())
    return absl::UnavailableError("a forked process cannot use its parent's GPUs or MPI ranks; "
                                  "start workers as new programs, or fork before using these");
  if (const pid_t running = launcher; running != 0 && running != self)
    return absl::UnavailableError(
        "this process was forked while the context ran a call; make a new context");
  return absl::OkStatus();
}

} // namespace strew::runtime
