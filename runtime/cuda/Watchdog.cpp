#include "runtime/cuda/Watchdog.h"

#include <chrono>
#include <utility>

namespace strew::cuda {

constexpr std::chrono::milliseconds kWatchPeriod(100);

Watchdog::~Watchdog() {
  {
    const std::scoped_lock lock(mutex);
    isEnding = true;
  }
  sleep.notify_one();
  if (thread.joinable())
    thread.join();
}

absl::Status Watchdog::guard(const char *name, absl::FunctionRef<absl::Status()> call) {
  if (!thread.joinable())
    thread = std::thread([this] { watch(); });
  std::unique_lock lock(mutex);
  running = name;
  start = Waiter::Clock::now();
  lock.unlock();
  absl::Status status = call();
  lock.lock();
  running = nullptr;
  return verdict.ok() ? status : std::exchange(verdict, absl::OkStatus());
}

void Watchdog::watch() {
  std::unique_lock lock(mutex);
  while (!sleep.wait_for(lock, kWatchPeriod, [&] { return isEnding; })) {
    // A call that has only just begun is about to return by itself.
    if (!running || !verdict.ok() || Waiter::Clock::now() - start < kWatchPeriod)
      continue;
    verdict = waiter.mayGoOn(running, start);
    if (!verdict.ok())
      interrupt();
  }
}

} // namespace strew::cuda
