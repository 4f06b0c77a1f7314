#ifndef STREW_RUNTIME_BACKEND_EXTERNALCALL_H
#define STREW_RUNTIME_BACKEND_EXTERNALCALL_H

#include "runtime/Abi.h"
#include "runtime/backend/RankCall.h"

#include "absl/status/status.h"

#include <cstdint>

namespace strew::runtime {

/// Serves `abi::Services::external`.
absl::Status callExternal(const Binding &binding, int64_t index, const int64_t *sizes,
                          const abi::Buffer *buffers, void *stream);

} // namespace strew::runtime

#endif // STREW_RUNTIME_BACKEND_EXTERNALCALL_H
