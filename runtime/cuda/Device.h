#ifndef STREW_RUNTIME_CUDA_DEVICE_H
#define STREW_RUNTIME_CUDA_DEVICE_H

#include "runtime/cuda/Communicators.h"
#include "runtime/cuda/Gpu.h"
#include "runtime/cuda/Handles.h"
#include "runtime/cuda/LtProduct.h"
#include "runtime/cuda/Meetings.h"
#include "runtime/cuda/Routines.h"
#include "runtime/cuda/Waiter.h"

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#include <cstdint>
#include <optional>

namespace strew::cuda {

/// What a rank keeps on its GPU for all programs. Its functions need that GPU to be current.
class Device : public Gpu {
public:
  Device(int64_t rank, int ordinal, Waiter waiter, Meetings *meetings)
      : Gpu(rank, ordinal), waiter(waiter), meetings(meetings), communicators(*this, waiter) {}

  absl::Status open();
  /// Makes the cuBLAS handle, which is slow, unless it exists.
  absl::Status openBlas();
  absl::StatusOr<BlasQueue> blasOn(cudaStream_t stream);
  runtime::PlannedRoutine planRoutine(const runtime::RoutineCall &call);

  /// Launches share the collectives' stream and cuBLAS's workspace, so each follows the last.
  absl::Status followLastLaunch(cudaStream_t stream) const;
  absl::Status noteLaunch(cudaStream_t stream);
  absl::Status awaitLastLaunch() const;
  absl::Status await(cudaEvent_t event, const char *awaited) const;
  absl::Status drain(cudaStream_t stream) const;
  /// Turns the result of a query into whether the work has ended.
  absl::StatusOr<bool> hasEnded(cudaError_t query, const char *call) const;

  const Waiter waiter;
  /// Null unless the ranks are threads.
  Meetings *const meetings;
  /// For calls that name no stream.
  Stream defaultStream;
  Stream collectiveStream;
  Communicators communicators;

private:
  Event lastLaunch;
  bool hasLaunched = false;
  DeviceMemory blasWorkspace;
  Blas blas;
  std::optional<cudaStream_t> blasStream;
  Routines routines;
};

} // namespace strew::cuda

#endif // STREW_RUNTIME_CUDA_DEVICE_H
