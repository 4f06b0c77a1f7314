#ifndef STREW_RUNTIME_CUDA_WAITER_H
#define STREW_RUNTIME_CUDA_WAITER_H

#include "runtime/Errors.h"
#include "runtime/backend/Backend.h"

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#include <chrono>
#include <string_view>
#include <thread>

namespace strew::cuda {

/// Neither CUDA nor NCCL has a timeout, so whatever may depend on another rank is polled.
class Waiter {
public:
  using Clock = std::chrono::steady_clock;

  explicit Waiter(const runtime::Backend &backend) : backend(backend) {}

  bool hasFailed() const { return backend.hasFailed(); }

  /// An error if another rank has failed, or if the deadline of a wait since `start` has passed.
  absl::Status mayGoOn(std::string_view awaited, Clock::time_point start) const {
    if (backend.hasFailed())
      return backend.failure();
    if (Clock::now() - start < backend.options().timeout)
      return absl::OkStatus();
    return absl::DeadlineExceededError(absl::StrCat(awaited, " did not end within ",
                                                    backend.options().timeout.count(),
                                                    " s; another rank may have failed"));
  }

  absl::Status until(std::string_view awaited,
                     absl::FunctionRef<absl::StatusOr<bool>()> isDone) const {
    for (Clock::time_point start = Clock::now();; pause(start)) {
      absl::StatusOr<bool> done = isDone();
      if (!done.ok() || *done)
        return done.status();
      STREW_RETURN_IF_ERROR(mayGoOn(awaited, start));
    }
  }

  static void pause(Clock::time_point start) {
    if (Clock::now() - start < std::chrono::milliseconds(2))
      std::this_thread::yield();
    else
      std::this_thread::sleep_for(std::chrono::microseconds(50));
  }

private:
  const runtime::Backend &backend;
};

} // namespace strew::cuda

#endif // STREW_RUNTIME_CUDA_WAITER_H
