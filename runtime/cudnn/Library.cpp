#include "runtime/cudnn/Library.h"

#include "runtime/Errors.h"
#include "runtime/cudnn/CudnnGraph.h"

#include <optional>
#include <utility>

namespace strew::runtime {
namespace {

/// Earlier versions have known faults in attention.
constexpr size_t kOldestVersion = 91500;

absl::Status checkCudnn(cudnnStatus_t code, const char *call) {
  return code == CUDNN_STATUS_SUCCESS
             ? absl::OkStatus()
             : absl::InternalError(absl::StrCat(call, " failed: ", cudnnGetErrorString(code)));
}

class CudnnPlan final : public RoutinePlan {
public:
  CudnnPlan(const RoutineCall &call, cudnnHandle_t handle, void *workspace)
      : graph(call), handle(handle), workspace(workspace) {
    if (const RoutineCall::Operand *own = call.find("scratch"))
      scratch = own->position;
  }

  absl::Status run(const abi::Buffer *buffers, void *stream) override {
    STREW_RETURN_IF_ERROR(
        checkCudnn(cudnnSetStream(handle, static_cast<cudaStream_t>(stream)), "cudnnSetStream"));
    return graph.execute(handle, buffers, scratch ? buffers[*scratch].data : workspace);
  }

  CudnnGraph graph;

private:
  cudnnHandle_t handle;
  void *workspace;
  std::optional<size_t> scratch;
};

class CudnnLibrary final : public RoutineLibrary {
public:
  CudnnLibrary(cudnnHandle_t handle, void *workspace, int64_t workspaceBytes)
      : handle(handle, cudnnDestroy), workspace(workspace), workspaceBytes(workspaceBytes) {}

  PlannedRoutine plan(const RoutineCall &call) override {
    auto made = std::make_unique<CudnnPlan>(call, handle.get(), workspace);
    const RoutineCall::Operand *scratch = call.find("scratch");
    STREW_RETURN_IF_ERROR(
        made->graph.build(handle.get(), scratch ? scratch->sizes[0] : workspaceBytes));
    return made;
  }

private:
  std::unique_ptr<cudnnContext, decltype(&cudnnDestroy)> handle;
  void *workspace;
  int64_t workspaceBytes;
};

} // namespace
} // namespace strew::runtime

using namespace strew::runtime;

void strewMakeCudnnLibrary(void *workspace, size_t workspaceBytes,
                           absl::StatusOr<std::unique_ptr<RoutineLibrary>> &library) {
  cudnnHandle_t handle = nullptr;
  if (cudnnGetVersion() < kOldestVersion)
    library = absl::UnimplementedError("cuDNN is older than 9.15");
  else if (absl::Status status = checkCudnn(cudnnCreate(&handle), "cudnnCreate"); !status.ok())
    library = std::move(status);
  else
    library =
        std::make_unique<CudnnLibrary>(handle, workspace, static_cast<int64_t>(workspaceBytes));
}
