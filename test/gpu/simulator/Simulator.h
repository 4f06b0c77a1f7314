// A strict simulated device, for tests only. It defines the CUDA, cuBLAS and NCCL entry points that
// strew uses, and rejects what their manuals forbid. It says nothing about speed.
//
// STREW_SIMULATED_GPUS sets the number of devices; a negative one stands for a missing driver.
// CUDA_VISIBLE_DEVICES, if it is one number, says which of the machine's GPUs the first one is.
// STREW_SIMULATED_CUDNN_DECLINES makes cuDNN refuse everything, and STREW_SIMULATED_CUDNN_LOG names
// a file that gets a line for each of its calls.

#ifndef STREW_TEST_GPU_SIMULATOR_SIMULATOR_H
#define STREW_TEST_GPU_SIMULATOR_SIMULATOR_H

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace strew::sim {

/// The device cannot run a cubin. It loads this tag, a 64-bit length and that many bytes of LLVM IR
/// for NVPTX, and compiles the IR for the host.
inline constexpr std::string_view kTwinTag = "strewtwin1";

inline std::string twinImage(std::string_view llvmIr) {
  uint64_t size = llvmIr.size();
  return std::string(kTwinTag)
      .append(reinterpret_cast<const char *>(&size), sizeof size)
      .append(llvmIr);
}

/// Everything rejected since the last time. Also clears the error that a fault leaves behind.
std::vector<std::string> takeFaults();

/// How often each entry point was called since the last time.
std::map<std::string, int64_t> takeCallCounts();

/// Makes an entry point fail once, without doing anything, after so many more calls to it.
void plantFailure(const std::string &name, int64_t after);
/// Drops that plan, and says whether the failure had happened.
bool takePlantedFailure();

void setDeviceCount(int count);

/// Whether all ranks are in this process, and so share the lock with which the driver loads a
/// library's kernel. Tests whose threads stand for processes leave it unset.
void setSharedDriverLock(bool isShared);

} // namespace strew::sim

#endif // STREW_TEST_GPU_SIMULATOR_SIMULATOR_H
