// What the files of the C API share.

#ifndef STREW_RUNTIME_API_HANDLES_H
#define STREW_RUNTIME_API_HANDLES_H

#include "runtime/Errors.h"
#include "runtime/backend/CTypes.h"
#include "runtime/backend/Program.h"
#include "runtime/backend/RankCall.h"
#include "runtime/strew.h"

#include <algorithm>
#include <cstring>
#include <initializer_list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

struct strew_error {
  absl::StatusCode code;
  std::string message;
};

struct strew_program {
  /// What `strew_tensor_info` points to, beside the descriptor.
  struct TensorText {
    std::string sharding;
    std::vector<int64_t> strideOrder;
  };

  std::shared_ptr<const strew::runtime::Program> program;
  /// Expires with this handle, which tells contexts to unload the program.
  std::shared_ptr<void> wanted = std::make_shared<char>();
  std::vector<const char *> axisNames;
  std::vector<const char *> kernelNames;
  std::map<const strew::abi::Tensor *, TensorText> tensors;

  mutable std::mutex mutex;
  std::vector<strew::runtime::BoundKernel> externals;
};

namespace strew::runtime {

/// Null for success.
strew_error *toC(const absl::Status &status) noexcept;

/// Runs the body of a C function, if none of the pointers that it needs is null.
template <typename Body>
strew_error *serve(const char *function, std::initializer_list<const void *> needed, Body body) {
  return toC(guarded([&]() -> absl::Status {
    if (std::ranges::count(needed, nullptr) > 0)
      return invalid(function, ": a pointer is null");
    return body();
  }));
}

/// Fills as much of a sized struct as the caller knows, and zeroes what only the caller knows.
template <typename Info>
absl::Status give(Info info, Info *to) {
  const size_t size = to->struct_size;
  if (size < sizeof(size_t))
    return invalid("struct_size is not set");
  info.struct_size = size;
  std::memset(to, 0, size);
  std::memcpy(to, &info, std::min(size, sizeof info));
  return absl::OkStatus();
}

/// Checks `entry`.
absl::StatusOr<const abi::Entry *> entryOf(const strew_program &program, int64_t entry);

} // namespace strew::runtime

#endif // STREW_RUNTIME_API_HANDLES_H
