// Turns the three libraries' codes into statuses that name the call.

#ifndef STREW_RUNTIME_CUDA_STATUS_H
#define STREW_RUNTIME_CUDA_STATUS_H

#include "runtime/Errors.h"

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <nccl.h>

#include <cstdint>

namespace strew::cuda {

inline absl::Status failedCall(const char *call, const char *reason, bool isOutOfMemory) {
  return {isOutOfMemory ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kInternal,
          absl::StrCat(call, " failed: ", reason)};
}

inline absl::Status check(cudaError_t code, const char *call) {
  if (code == cudaSuccess)
    return absl::OkStatus();
  // Or the caller's next check of this thread's last error would find it.
  cudaGetLastError();
  if (code == cudaErrorCudartUnloading)
    return absl::CancelledError(absl::StrCat(call, " failed: the process is exiting"));
  return failedCall(call, cudaGetErrorString(code), code == cudaErrorMemoryAllocation);
}

inline absl::Status check(cublasStatus_t code, const char *call) {
  return code == CUBLAS_STATUS_SUCCESS
             ? absl::OkStatus()
             : failedCall(call, cublasGetStatusString(code), code == CUBLAS_STATUS_ALLOC_FAILED);
}

/// A call that is still in progress has not failed.
inline absl::Status check(ncclResult_t code, const char *call) {
  return code == ncclSuccess || code == ncclInProgress
             ? absl::OkStatus()
             : failedCall(call, ncclGetErrorString(code), false);
}

} // namespace strew::cuda

#define STREW_CALL(function, ...) ::strew::cuda::check(function(__VA_ARGS__), #function)

#define STREW_CHECK_CALL(function, ...) STREW_RETURN_IF_ERROR(STREW_CALL(function, __VA_ARGS__))

#endif // STREW_RUNTIME_CUDA_STATUS_H
