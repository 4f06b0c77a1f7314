#ifndef STREW_RUNTIME_CUDNN_CUDNNGRAPH_H
#define STREW_RUNTIME_CUDNN_CUDNNGRAPH_H

#include "runtime/backend/Routines.h"

#include <cudnn.h>

#include <memory>
#include <string_view>

namespace strew::runtime {

/// A routine as a graph of cuDNN's front end, whose headers are too slow to include twice. What
/// cuDNN refuses gives the code Unimplemented.
class CudnnGraph {
public:
  explicit CudnnGraph(const RoutineCall &call);
  ~CudnnGraph();

  /// Needs no GPU: `properties` describes one, in the JSON of cuDNN's `DeviceProperties`.
  static absl::Status checkSupport(const RoutineCall &call, std::string_view properties);
  /// Chooses an engine, and compiles and loads its kernels.
  absl::Status build(cudnnHandle_t handle, int64_t workspaceBytes);
  absl::Status execute(cudnnHandle_t handle, const abi::Buffer *buffers, void *workspace);

private:
  class Builder;
  std::unique_ptr<Builder> builder;
};

} // namespace strew::runtime

#endif // STREW_RUNTIME_CUDNN_CUDNNGRAPH_H
