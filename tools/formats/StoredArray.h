#ifndef STREW_TOOLS_FORMATS_STOREDARRAY_H
#define STREW_TOOLS_FORMATS_STOREDARRAY_H

#include "layout/Sharding.h"
#include "runtime/descriptor/ElementType.h"

#include "absl/status/statusor.h"

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace strew::run {

/// A file within a zip archive.
struct ZipMember {
  std::string name;
  int64_t start = 0;
  /// What it takes in the archive.
  int64_t storedBytes = 0;
  int64_t bytes = 0;
  uint32_t checksum = 0;
  bool isDeflated = false;
};

/// How a dense array lies in a file.
struct StoredArray {
  abi::ElementType type;
  Shape shape;
  /// In bytes, from the start of the file, or of `member`.
  int64_t offset = 0;
  bool isBigEndian = false;
  bool isColumnMajor = false;
  std::optional<ZipMember> member;
};

/// By name. An array that cannot be read, such as one of 8-bit floats, matters only if it is used.
using NamedArrays = std::map<std::string, absl::StatusOr<StoredArray>>;

/// Arrays to be written, with their names.
using ArrayList = std::vector<std::pair<std::string, StoredArray>>;

/// The type of a file's booleans.
inline constexpr abi::ElementType kBoolean{abi::ElementType::Kind::Unsigned, 1};

/// The size of the array's data, or an error if no file could hold it.
absl::StatusOr<int64_t> byteCount(const StoredArray &array);

} // namespace strew::run

#endif // STREW_TOOLS_FORMATS_STOREDARRAY_H
