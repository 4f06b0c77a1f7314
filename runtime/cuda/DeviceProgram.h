#ifndef STREW_RUNTIME_CUDA_DEVICEPROGRAM_H
#define STREW_RUNTIME_CUDA_DEVICEPROGRAM_H

#include "runtime/backend/Program.h"
#include "runtime/collectives/Plan.h"
#include "runtime/cuda/Device.h"
#include "runtime/cuda/Handles.h"

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace strew::cuda {

/// A program on one GPU, with all that its steps would otherwise have to load or allocate. Its
/// functions need that GPU to be current.
class DeviceProgram {
public:
  DeviceProgram(Device &device, const runtime::Program &program, int64_t stagingLimit)
      : device(device), program(program), stagingLimit(stagingLimit) {}

  absl::Status load();
  /// Makes the communicators that are missing. All ranks call this together.
  absl::Status connect();
  bool isConnected() const;
  bool communicates() const { return !groups.empty(); }

  cudaKernel_t kernel(int64_t index) const { return kernels[index]; }
  int64_t stagingBytes() const { return stagingSize; }

  absl::Status enqueueCollective(runtime::Plan &plan, const abi::Buffer *sources,
                                 const abi::Buffer &target, cudaStream_t stream) const;

  template <typename Parameters>
  absl::Status launchHelper(const std::string &name, Parameters parameters, int64_t batches,
                            cudaStream_t stream) const {
    std::array<void *, sizeof(Parameters) / sizeof(int64_t)> words;
    for (size_t i = 0; i < words.size(); ++i)
      words[i] = reinterpret_cast<char *>(&parameters) + i * sizeof(int64_t);
    return launchHelper(name, words.data(), parameters.count, batches, stream);
  }

  Device &device;

private:
  friend class StepRunner;

  absl::Status loadKernels();
  absl::Status launchHelper(const std::string &name, void **words, int64_t count, int64_t batches,
                            cudaStream_t stream) const;

  const runtime::Program &program;
  const int64_t stagingLimit;
  std::map<int64_t, KernelLibrary> libraries;
  std::vector<cudaKernel_t> kernels;
  absl::flat_hash_map<std::string, cudaKernel_t> kernelsByName;
  /// This rank's groups, each under the group that has rank 0 in the same grouping.
  std::map<std::vector<int64_t>, std::vector<int64_t>> groups;
  DeviceMemory staging;
  int64_t stagingSize = 0;
};

} // namespace strew::cuda

#endif // STREW_RUNTIME_CUDA_DEVICEPROGRAM_H
