// Kernels for NVPTX, compiled for the host. Each GPU thread is a coroutine that suspends at
// barriers and shuffles, and asks the simulator about every load and store.

#ifndef STREW_TEST_GPU_SIMULATOR_TWIN_H
#define STREW_TEST_GPU_SIMULATOR_TWIN_H

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace strew::sim {

/// What a GPU thread shares with the simulator. The twin's code reads it by `offsetof`.
struct Thread {
  enum State : uint32_t { Running, AtBarrier, AtShuffleXor, AtShuffleIndex, Trapped, Exited };

  std::array<uint32_t, 3> thread;
  std::array<uint32_t, 3> blockSize;
  std::array<uint32_t, 3> block;
  std::array<uint32_t, 3> gridSize;
  State state;
  /// A shuffle's operands. `value` then takes its result.
  uint32_t mask;
  uint32_t value;
  uint32_t lane;
  uint32_t clamp;
  /// Gives the host's address for an access of `TwinKernel::sites[site]`.
  void *(*access)(Thread *, uint32_t site, void *address);
  void *launch;
};

/// A load or store in a kernel's code.
struct Site {
  uint32_t bytes;
  uint32_t alignment;
  bool writes;
};

struct TwinKernel {
  /// Makes a coroutine that has yet to start.
  void *(*start)(void **parameters, Thread *thread) = nullptr;
  std::vector<size_t> parameterSizes;
  std::vector<Site> sites;
  /// From the kernel's launch bounds.
  uint64_t maxThreads = 1024;
};

struct Twin {
  std::map<std::string, TwinKernel> kernels;
  std::vector<std::span<char>> sharedMemory;
  std::shared_ptr<void> code;
};

/// Rejects IR that uses a feature of the GPU which is not simulated.
Twin compileTwin(std::string_view llvmIr);

} // namespace strew::sim

#endif // STREW_TEST_GPU_SIMULATOR_TWIN_H
