#ifndef STREW_RUNTIME_CUDA_WATCHDOG_H
#define STREW_RUNTIME_CUDA_WATCHDOG_H

#include "runtime/cuda/Waiter.h"

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace strew::cuda {

/// Gives a deadline to calls that block, such as the first collective of a communicator, which
/// waits to connect to its peers.
class Watchdog {
public:
  /// `interrupt` makes the call return. It runs on the watchdog's thread.
  Watchdog(Waiter waiter, std::function<void()> interrupt)
      : waiter(waiter), interrupt(std::move(interrupt)) {}

  ~Watchdog();

  absl::Status guard(const char *name, absl::FunctionRef<absl::Status()> call);

private:
  void watch();

  const Waiter waiter;
  const std::function<void()> interrupt;
  std::mutex mutex;
  std::condition_variable sleep;
  bool isEnding = false;
  /// Null between calls.
  const char *running = nullptr;
  Waiter::Clock::time_point start;
  absl::Status verdict;
  std::thread thread;
};

} // namespace strew::cuda

#endif // STREW_RUNTIME_CUDA_WATCHDOG_H
