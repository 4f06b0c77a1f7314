#include "runtime/cuda/Device.h"

#include "runtime/cuda/Status.h"

namespace strew::cuda {

/// What cuBLAS advises for Hopper. With a workspace of its own it allocates nothing in a step.
constexpr size_t kBlasWorkspaceBytes = size_t{32} << 20;

absl::Status Device::open() {
  // A collective must get its blocks running while a product fills the device.
  int lowest = 0, highest = 0;
  STREW_CHECK_CALL(cudaDeviceGetStreamPriorityRange, &lowest, &highest);
  STREW_CHECK_CALL(cudaStreamCreateWithPriority, defaultStream.madeOn(*this), cudaStreamNonBlocking,
                   lowest);
  STREW_CHECK_CALL(cudaStreamCreateWithPriority, collectiveStream.madeOn(*this),
                   cudaStreamNonBlocking, highest);
  return STREW_CALL(cudaEventCreateWithFlags, lastLaunch.madeOn(*this), cudaEventDisableTiming);
}

absl::Status Device::openBlas() {
  if (!blasWorkspace)
    STREW_CHECK_CALL(cudaMalloc, blasWorkspace.madeOn(*this), kBlasWorkspaceBytes);
  if (!blas)
    STREW_CHECK_CALL(cublasCreate, blas.madeOn(*this));
  // Otherwise a product that is split along k may sum in its 16-bit output type.
  return STREW_CALL(cublasSetMathMode, blas, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
}

absl::StatusOr<BlasQueue> Device::blasOn(cudaStream_t stream) {
  if (stream != blasStream) {
    // Setting the stream discards the workspace.
    STREW_CHECK_CALL(cublasSetStream, blas, stream);
    STREW_CHECK_CALL(cublasSetWorkspace, blas, blasWorkspace, kBlasWorkspaceBytes);
    blasStream = stream;
  }
  return BlasQueue{blas, stream, blasWorkspace, kBlasWorkspaceBytes};
}

runtime::PlannedRoutine Device::planRoutine(const runtime::RoutineCall &call) {
  // Loading a kernel waits for the device, with no deadline.
  STREW_RETURN_IF_ERROR(awaitLastLaunch());
  STREW_RETURN_IF_ERROR(openBlas());
  return routines.plan(call, {blas, defaultStream, blasWorkspace, kBlasWorkspaceBytes});
}

absl::Status Device::followLastLaunch(cudaStream_t stream) const {
  return hasLaunched ? STREW_CALL(cudaStreamWaitEvent, stream, lastLaunch, 0) : absl::OkStatus();
}

absl::Status Device::noteLaunch(cudaStream_t stream) {
  STREW_CHECK_CALL(cudaEventRecord, lastLaunch, stream);
  hasLaunched = true;
  return absl::OkStatus();
}

absl::StatusOr<bool> Device::hasEnded(cudaError_t query, const char *call) const {
  if (query == cudaSuccess)
    return true;
  // Checked either way, which clears the thread's last error.
  absl::Status status = check(query, call);
  STREW_RETURN_IF_ERROR(query == cudaErrorNotReady ? communicators.health() : status);
  return false;
}

absl::Status Device::awaitLastLaunch() const {
  return hasLaunched ? await(lastLaunch, "the last launch") : absl::OkStatus();
}

absl::Status Device::await(cudaEvent_t event, const char *awaited) const {
  return waiter.until(awaited, [&] { return hasEnded(cudaEventQuery(event), "cudaEventQuery"); });
}

absl::Status Device::drain(cudaStream_t stream) const {
  return waiter.until("the work on the stream",
                      [&] { return hasEnded(cudaStreamQuery(stream), "cudaStreamQuery"); });
}

} // namespace strew::cuda
