#include "runtime/cuda/Gpu.h"

#include "runtime/cuda/Status.h"

#include <cstdio>
#include <string>

namespace strew::cuda {

absl::Status Gpu::run(absl::FunctionRef<absl::Status()> work) const {
  int previous = 0;
  STREW_CHECK_CALL(cudaGetDevice, &previous);
  STREW_CHECK_CALL(cudaSetDevice, ordinal);
  absl::Status status = work();
  if (previous != ordinal)
    status.Update(STREW_CALL(cudaSetDevice, previous));
  return status;
}

void Gpu::warn(const absl::Status &status) const {
  // CUDA has then freed everything itself.
  bool isExiting = absl::IsCancelled(status);
  if (!status.ok() && !isExiting && !hasWarned.exchange(true))
    std::fprintf(stderr, "strew: warning: %s\n",
                 std::string(runtime::onRank(rank, status).message()).c_str());
}

} // namespace strew::cuda
