#ifndef STREW_RUNTIME_CPU_CPUBACKEND_H
#define STREW_RUNTIME_CPU_CPUBACKEND_H

#include "runtime/Backend.h"

#include "absl/status/statusor.h"

#include <memory>

namespace strew::runtime::cpu {

/// Ranks that are threads of this process or, with `options.processes`, one for each process.
absl::StatusOr<std::unique_ptr<Backend>> makeBackend(const BackendOptions &options);

} // namespace strew::runtime::cpu

#endif // STREW_RUNTIME_CPU_CPUBACKEND_H
