#ifndef STREW_RUNTIME_BACKEND_RANKTHREADS_H
#define STREW_RUNTIME_BACKEND_RANKTHREADS_H

#include "runtime/backend/Waiting.h"

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

#include <atomic>
#include <cstdint>
#include <memory>
#include <thread>
#include <vector>

namespace strew::runtime {

/// A lasting thread for each local rank but the first, which uses the caller's.
class RankThreads {
public:
  /// Threads that `spin` look for more work for a moment before they sleep.
  static absl::StatusOr<std::unique_ptr<RankThreads>> create(int64_t count, bool spin);
  ~RankThreads();

  /// Calls `work` with each of [0, count) at once, and returns when all have. It must not throw.
  void run(absl::FunctionRef<void(int64_t)> work);

private:
  explicit RankThreads(bool spin) : spin(spin) {}
  void serve(int64_t index);

  const bool spin;
  std::vector<std::thread> threads;
  /// Null tells the threads to end.
  const absl::FunctionRef<void(int64_t)> *job = nullptr;
  WatchedWord started;
  WatchedWord finished;
  std::atomic<int64_t> running = 0;
};

} // namespace strew::runtime

#endif // STREW_RUNTIME_BACKEND_RANKTHREADS_H
