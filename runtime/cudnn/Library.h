#ifndef STREW_RUNTIME_CUDNN_LIBRARY_H
#define STREW_RUNTIME_CUDNN_LIBRARY_H

#include "runtime/backend/Routines.h"
#include "runtime/strew.h"

#include <cstddef>
#include <memory>

/// Makes cuDNN's routines for the current GPU. They use this workspace unless they have a
/// `scratch`. It is in libstrew_cudnn.so, or in tests the simulated device.
extern "C" STREW_API void
strewMakeCudnnLibrary(void *workspace, size_t workspaceBytes,
                      absl::StatusOr<std::unique_ptr<strew::runtime::RoutineLibrary>> &library);

#endif // STREW_RUNTIME_CUDNN_LIBRARY_H
