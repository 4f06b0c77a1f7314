#ifndef STREW_RUNTIME_CUDA_CUDACALL_H
#define STREW_RUNTIME_CUDA_CUDACALL_H

#include "runtime/backend/RankCall.h"
#include "runtime/cuda/DeviceProgram.h"
#include "runtime/cuda/Handles.h"

#include <optional>
#include <vector>

namespace strew::cuda {

/// One rank of a call. Its functions need the rank's GPU to be current.
class CudaCall final : public runtime::RankCall {
public:
  CudaCall(runtime::Backend &backend, const runtime::Binding &binding, DeviceProgram &program)
      : RankCall(backend, binding), program(program), device(program.device) {}
  ~CudaCall() override;

  absl::Status prepare();
  /// Enqueues the step.
  absl::Status enqueue();
  /// Whether the work has ended. An error means that it may never.
  absl::StatusOr<bool> hasEnded();
  /// Of work that has ended.
  absl::Status outcome();
  absl::StatusOr<double> seconds() const;
  /// Waits for what was enqueued, once nothing can keep it from ending.
  absl::Status settleAfterAbort();

  int64_t scratchBytes() const override { return program.stagingBytes(); }

  DeviceProgram &program;

private:
  absl::Status collective(runtime::Plan &plan, const abi::Buffer *sources,
                          const abi::Buffer &target, int64_t stream) override;
  absl::Status product(int64_t index, const abi::Buffer *buffers, int64_t worker,
                       int64_t stream) override;
  void *nativeStream(int64_t stream) override { return streamOf(stream); }
  absl::Status launch(int64_t index, const int64_t *dimensions, int64_t sharedBytes,
                      void **parameters, int64_t stream) override;
  absl::Status copy(void *to, const void *from, int64_t bytes, abi::Direction direction,
                    int64_t stream) override;
  absl::Status recordEvent(int64_t event, int64_t stream) override;
  absl::Status waitEvent(int64_t event, int64_t stream) override;
  absl::StatusOr<int32_t *> failureFlag() override;
  absl::Status beginIteration() override;
  runtime::PlannedRoutine planRoutine(const runtime::RoutineCall &call) override {
    return device.planRoutine(call);
  }
  absl::Status routine(runtime::RoutinePlan &plan, const abi::Buffer *buffers,
                       int64_t stream) override;
  absl::StatusOr<void *> allocate(int64_t bytes) override;
  absl::Status free(void *memory) override;

  cudaStream_t streamOf(int64_t stream) const;
  /// The kernels' assertion that failed since the last time, if one did.
  absl::Status takeFailedAssertion();
  absl::Status checkBuffers();
  absl::Status begin();
  absl::Status finish();
  /// Makes the main stream wait for the collectives'.
  absl::Status join();

  Device &device;
  std::vector<Event> events;
  Event start;
  Event end;
  Event rejoin;
  /// The place on the stream that the device must pass before a loop enqueues much more.
  Event milestone;
  bool hasMilestone = false;
  int64_t enqueuedSinceMilestone = 0;
  PinnedMemory flag;
  /// The buffers of the last launch, which are known to be on this GPU.
  std::vector<const void *> checkedBuffers;
  /// The communicators' generation at the launch, until its work is known to have ended well.
  std::optional<int64_t> generation;
  /// Whether all parts have been enqueued once, and so have loaded their kernels.
  bool isWarm = false;
  bool isCaptured = false;
  bool isTimed = false;
  /// Whether the collectives' stream has been given work in this launch.
  bool hasForked = false;
  /// Set while polls find the work unfinished.
  std::optional<Waiter::Clock::time_point> waitingSince;
};

} // namespace strew::cuda

#endif // STREW_RUNTIME_CUDA_CUDACALL_H
