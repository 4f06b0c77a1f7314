#ifndef STREW_TEST_GPU_KIT_WHOLECALL_H
#define STREW_TEST_GPU_KIT_WHOLECALL_H

#include "runtime/cuda/Handles.h"
#include "runtime/strew.h"

#include "absl/status/statusor.h"

#include <deque>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace strew::kit {

STREW_DEFINE_HANDLE(Graph, cudaGraph_t, cudaGraphDestroy);
STREW_DEFINE_HANDLE(ExecutableGraph, cudaGraphExec_t, cudaGraphExecDestroy);

/// One rank's call on the first GPU, of a program whose tensors are whole and static. It can be
/// launched directly, or from a CUDA graph.
class WholeCall {
public:
  /// `inputs` has each argument's bytes.
  absl::Status prepare(const strew_context_options &options, const strew_program *program,
                       std::span<const std::string> inputs);
  /// Later runs launch the graph. It also erases the results of earlier ones.
  absl::Status capture();
  /// Gives the seconds until the work had ended, as the host sees them.
  absl::StatusOr<double> run();
  absl::StatusOr<std::vector<std::string>> readResults();

private:
  absl::StatusOr<void *> allocate(size_t bytes);

  struct Result {
    void *data;
    size_t bytes;
    bool isOwn;
  };

  const cuda::Gpu gpu{0, 0};
  int64_t rank = 0;
  bool isAlone = true;
  std::unique_ptr<strew_context, void (*)(strew_context *)> context{nullptr, strew_context_destroy};
  std::deque<cuda::DeviceMemory> memory;
  cuda::Stream stream;
  std::unique_ptr<strew_call, void (*)(strew_call *)> call{nullptr, strew_call_destroy};
  ExecutableGraph graph;
  std::vector<Result> results;
};

} // namespace strew::kit

#endif // STREW_TEST_GPU_KIT_WHOLECALL_H
