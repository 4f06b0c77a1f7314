#ifndef STREW_RUNTIME_CUDA_GPU_H
#define STREW_RUNTIME_CUDA_GPU_H

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

#include <atomic>
#include <cstdint>

namespace strew::cuda {

/// A rank's device.
class Gpu {
public:
  Gpu(int64_t rank, int ordinal) : rank(rank), ordinal(ordinal) {}

  /// Runs `work` with this device current, and restores the caller's.
  absl::Status run(absl::FunctionRef<absl::Status()> work) const;
  /// The same where no error can be returned, as in a destructor.
  void cleanUp(absl::FunctionRef<absl::Status()> work) const { warn(run(work)); }
  /// Prints an error that cannot be returned. Only the first: a lost device fails every later call.
  void warn(const absl::Status &status) const;

  const int64_t rank;
  const int ordinal;

private:
  mutable std::atomic<bool> hasWarned = false;
};

} // namespace strew::cuda

#endif // STREW_RUNTIME_CUDA_GPU_H
