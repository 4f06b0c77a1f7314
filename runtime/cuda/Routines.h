#ifndef STREW_RUNTIME_CUDA_ROUTINES_H
#define STREW_RUNTIME_CUDA_ROUTINES_H

#include "runtime/backend/Routines.h"
#include "runtime/cuda/LtProduct.h"

#include <memory>

namespace strew::cuda {

/// A GPU's routines: cuBLASLt has the scaled product, and cuDNN the others. cuDNN is loaded for the
/// first one that needs it.
class Routines {
public:
  /// The routines share the queue's workspace with its products, and so must share their stream.
  runtime::PlannedRoutine plan(const runtime::RoutineCall &call, const BlasQueue &queue);

private:
  std::unique_ptr<runtime::RoutineLibrary> cudnn;
};

} // namespace strew::cuda

#endif // STREW_RUNTIME_CUDA_ROUTINES_H
