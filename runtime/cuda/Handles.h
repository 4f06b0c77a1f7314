// Owners of the libraries' objects. A destructor has nobody to tell of a failure.

#ifndef STREW_RUNTIME_CUDA_HANDLES_H
#define STREW_RUNTIME_CUDA_HANDLES_H

#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include <utility>

namespace strew::cuda {

/// Makes a device current, and restores the caller's afterwards. If that fails, so does the next
/// call.
class DeviceScope {
public:
  explicit DeviceScope(int device) {
    cudaGetDevice(&previous);
    cudaSetDevice(device);
  }
  DeviceScope(const DeviceScope &) = delete;
  ~DeviceScope() { cudaSetDevice(previous); }

private:
  int previous = 0;
};

/// Is destroyed on the device that was current when it was made.
template <typename T, auto Destroy>
class Handle {
public:
  Handle() = default;
  Handle(Handle &&other) noexcept : value(std::exchange(other.value, {})), device(other.device) {}
  ~Handle() {
    if (value) {
      DeviceScope scope(device);
      Destroy(value);
    }
  }

  operator T() const { return value; }
  /// For the call that makes it.
  T *out() {
    cudaGetDevice(&device);
    return &value;
  }

private:
  T value{};
  int device = 0;
};

using Blas = Handle<cublasHandle_t, cublasDestroy>;
using DeviceMemory = Handle<void *, cudaFree>;
using Event = Handle<cudaEvent_t, cudaEventDestroy>;
using KernelLibrary = Handle<cudaLibrary_t, cudaLibraryUnload>;
using PinnedMemory = Handle<void *, cudaFreeHost>;
using Stream = Handle<cudaStream_t, cudaStreamDestroy>;

} // namespace strew::cuda

#endif // STREW_RUNTIME_CUDA_HANDLES_H
