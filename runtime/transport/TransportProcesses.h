#ifndef STREW_RUNTIME_TRANSPORT_TRANSPORTPROCESSES_H
#define STREW_RUNTIME_TRANSPORT_TRANSPORTPROCESSES_H

#include "runtime/backend/Backend.h"

#include "absl/status/statusor.h"

#include <memory>

namespace strew::runtime::transport {

/// For `STREW_TRANSPORT`. All processes call it together.
absl::StatusOr<std::unique_ptr<Processes>> makeProcesses(const BackendOptions &options);

} // namespace strew::runtime::transport

#endif // STREW_RUNTIME_TRANSPORT_TRANSPORTPROCESSES_H
