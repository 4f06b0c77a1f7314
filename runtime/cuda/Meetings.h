#ifndef STREW_RUNTIME_CUDA_MEETINGS_H
#define STREW_RUNTIME_CUDA_MEETINGS_H

#include "runtime/cuda/Waiter.h"

#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

namespace strew::cuda {

/// Where ranks that are threads of one process wait for each other.
///
/// cuBLAS and cuDNN load a kernel at its first use. The driver then holds a lock and waits for the
/// device, and so for a collective whose other ranks may need that lock to enqueue their part. So
/// in a first launch, the ranks of a collective meet before it and after it.
class Meetings {
public:
  absl::Status meet(const std::vector<int64_t> &group, const Waiter &waiter) {
    std::unique_lock lock(mutex);
    int64_t &count = arrivals[group];
    const int64_t all = (count++ / std::ssize(group) + 1) * std::ssize(group);
    lock.unlock();
    return waiter.until("the wait for the other ranks", [&] {
      const std::scoped_lock looking(mutex);
      return count >= all;
    });
  }

  /// Between launches.
  void reset() { arrivals.clear(); }

private:
  std::mutex mutex;
  std::map<std::vector<int64_t>, int64_t> arrivals;
};

} // namespace strew::cuda

#endif // STREW_RUNTIME_CUDA_MEETINGS_H
