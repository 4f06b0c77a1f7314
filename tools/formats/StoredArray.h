#ifndef STREW_TOOLS_FORMATS_STOREDARRAY_H
#define STREW_TOOLS_FORMATS_STOREDARRAY_H

#include "layout/Sharding.h"
#include "runtime/descriptor/ElementType.h"

#include "absl/status/statusor.h"

#include <cstdint>

namespace strew::run {

/// How a dense array lies in a file.
struct StoredArray {
  abi::ElementType type;
  Shape shape;
  /// In bytes, from the start of the file.
  int64_t offset = 0;
  bool isBigEndian = false;
  bool isColumnMajor = false;
};

/// The type of a file's booleans.
inline constexpr abi::ElementType kBoolean{abi::ElementType::Kind::Unsigned, 1};

/// The size of the array's data, or an error if no file could hold it.
absl::StatusOr<int64_t> byteCount(const StoredArray &array);

} // namespace strew::run

#endif // STREW_TOOLS_FORMATS_STOREDARRAY_H
