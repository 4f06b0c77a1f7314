#ifndef STREW_RUNTIME_ERRORS_H
#define STREW_RUNTIME_ERRORS_H

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

#include <cstdint>
#include <exception>
#include <limits>
#include <new>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#define STREW_RETURN_IF_ERROR(expression)                                                          \
  do {                                                                                             \
    if (absl::Status strewStatus = (expression); !strewStatus.ok())                                \
      return strewStatus;                                                                          \
  } while (false)

#define STREW_JOIN_TOKENS(a, b) a##b
#define STREW_JOIN(a, b) STREW_JOIN_TOKENS(a, b)

#define STREW_ASSIGN_OR_RETURN(target, expression)                                                 \
  auto STREW_JOIN(strewValue, __LINE__) = (expression);                                            \
  if (!STREW_JOIN(strewValue, __LINE__).ok())                                                      \
    return std::move(STREW_JOIN(strewValue, __LINE__)).status();                                   \
  target = *std::move(STREW_JOIN(strewValue, __LINE__))

namespace strew::runtime {

template <typename... Parts>
absl::Status invalid(const Parts &...parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

/// The same error, after `place` and a colon.
inline absl::Status at(std::string_view place, const absl::Status &status) {
  return status.ok() ? status
                     : absl::Status(status.code(), absl::StrCat(place, ": ", status.message()));
}

inline absl::Status onRank(int64_t rank, const absl::Status &status) {
  return status.ok() ? status : at(absl::StrCat("rank ", rank), status);
}

/// Turns exceptions into errors, since neither C nor compiled code can unwind.
template <typename Function>
absl::Status guarded(Function &&function) {
  try {
    return function();
  } catch (const std::bad_alloc &) {
    return absl::ResourceExhaustedError("out of memory");
  } catch (const std::exception &error) {
    return absl::InternalError(error.what());
  }
}

/// `[8, ?, 32]`.
inline std::string shapeText(std::span<const int64_t> shape) {
  auto append = [](std::string *text, int64_t size) {
    *text += size == std::numeric_limits<int64_t>::min() ? "?" : std::to_string(size);
  };
  return absl::StrCat("[", absl::StrJoin(shape, ", ", append), "]");
}

} // namespace strew::runtime

#endif // STREW_RUNTIME_ERRORS_H
