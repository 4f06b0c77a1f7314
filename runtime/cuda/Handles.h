// Owners of the libraries' objects.

#ifndef STREW_RUNTIME_CUDA_HANDLES_H
#define STREW_RUNTIME_CUDA_HANDLES_H

#include "runtime/cuda/Gpu.h"
#include "runtime/cuda/Status.h"

#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include <utility>

namespace strew::cuda {

template <typename T, typename Destroy>
class Handle {
public:
  Handle() = default;
  Handle(Handle &&other) noexcept : value(std::exchange(other.value, {})), owner(other.owner) {}
  ~Handle() {
    if (value)
      owner->cleanUp([&] { return Destroy()(value); });
  }

  operator T() const { return value; }
  /// For the call that makes it, on `gpu`, which outlives it.
  T *madeOn(const Gpu &gpu) {
    owner = &gpu;
    return &value;
  }

private:
  T value{};
  const Gpu *owner = nullptr;
};

#define STREW_DEFINE_HANDLE(Name, Type, function)                                                  \
  struct Destroy##Name {                                                                           \
    absl::Status operator()(Type value) const {                                                    \
      return ::strew::cuda::check(function(value), #function);                                     \
    }                                                                                              \
  };                                                                                               \
  using Name = ::strew::cuda::Handle<Type, Destroy##Name> /* NOLINT(bugprone-macro-parentheses) */

STREW_DEFINE_HANDLE(Blas, cublasHandle_t, cublasDestroy);
STREW_DEFINE_HANDLE(DeviceMemory, void *, cudaFree);
STREW_DEFINE_HANDLE(Event, cudaEvent_t, cudaEventDestroy);
STREW_DEFINE_HANDLE(KernelLibrary, cudaLibrary_t, cudaLibraryUnload);
STREW_DEFINE_HANDLE(PinnedMemory, void *, cudaFreeHost);
STREW_DEFINE_HANDLE(Stream, cudaStream_t, cudaStreamDestroy);

} // namespace strew::cuda

#endif // STREW_RUNTIME_CUDA_HANDLES_H
