#ifndef STREW_TOOLS_FORMATS_STOREDARRAY_H
#define STREW_TOOLS_FORMATS_STOREDARRAY_H

#include "layout/Sharding.h"
#include "runtime/descriptor/ElementType.h"

#include "absl/status/statusor.h"

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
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

/// By name. An array that cannot be read, such as one of 4-bit floats, matters only if it is used.
using NamedArrays = std::map<std::string, absl::StatusOr<StoredArray>>;

/// Arrays to be written, with their names.
using ArrayList = std::vector<std::pair<std::string, StoredArray>>;

/// The type of a file's booleans.
inline constexpr abi::ElementType kBoolean{abi::ElementType::Kind::Unsigned, 1};

/// An element type, and what each format calls it.
struct StoredType {
  abi::ElementType type;
  std::string_view npyName;
  /// Empty if that format lacks it.
  std::string_view safetensorsName;
};

inline constexpr std::array<StoredType, 17> kStoredTypes{{
    {kBoolean, "b1", "BOOL"},
    {abi::kI8, "i1", "I8"},
    {abi::kI16, "i2", "I16"},
    {abi::kI32, "i4", "I32"},
    {abi::kI64, "i8", "I64"},
    {{abi::ElementType::Kind::Unsigned, 8}, "u1", "U8"},
    {{abi::ElementType::Kind::Unsigned, 16}, "u2", "U16"},
    {{abi::ElementType::Kind::Unsigned, 32}, "u4", "U32"},
    {{abi::ElementType::Kind::Unsigned, 64}, "u8", "U64"},
    {abi::kF16, "f2", "F16"},
    {abi::kF32, "f4", "F32"},
    {abi::kF64, "f8", "F64"},
    // NumPy saves ml_dtypes' bfloat16 as two raw bytes.
    {abi::kBF16, "V2", "BF16"},
    // And its float8_e4m3fn as one raw byte, and its float8_e5m2 as a float of one.
    {abi::kF8E4M3FN, "V1", "F8_E4M3"},
    {abi::kF8E5M2, "f1", "F8_E5M2"},
    {abi::kComplex64, "c8", "C64"},
    {abi::kComplex128, "c16", ""},
}};

/// The size of the array's data, or an error if no file could hold it.
absl::StatusOr<int64_t> byteCount(const StoredArray &array);

} // namespace strew::run

#endif // STREW_TOOLS_FORMATS_STOREDARRAY_H
