#ifndef STREW_RUNTIME_BACKEND_RANKTHREADS_H
#define STREW_RUNTIME_BACKEND_RANKTHREADS_H

#include "runtime/backend/Waiting.h"

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <thread>
#include <vector>

namespace strew::runtime {

/// A lasting thread for each local rank, except that the first may borrow the caller's.
class RankThreads {
public:
  /// Threads that `spin` look for more work for a moment before they sleep.
  static absl::StatusOr<std::unique_ptr<RankThreads>> create(int64_t count, bool spin,
                                                             bool borrows = true);
  ~RankThreads();

  /// A fork copies no threads, so in a forked process this can only be destroyed.
  bool isInherited() const { return creator != getpid(); }

  /// Calls `work` with each of [0, count) at once, and returns when all have. It must not throw.
  void run(absl::FunctionRef<void(int64_t)> work);

private:
  RankThreads(bool spin, bool borrows) : spin(spin), borrows(borrows) {}
  void serve(int64_t index);

  const bool spin;
  const bool borrows;
  const pid_t creator = getpid();
  std::vector<std::thread> threads;
  /// Null tells the threads to end.
  const absl::FunctionRef<void(int64_t)> *job = nullptr;
  WatchedWord started;
  WatchedWord finished;
  std::atomic<int64_t> running = 0;
};

} // namespace strew::runtime

#endif // STREW_RUNTIME_BACKEND_RANKTHREADS_H
