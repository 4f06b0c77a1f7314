// The header of NumPy's .npy format, versions 1 to 3.

#ifndef STREW_TOOLS_FORMATS_NPY_H
#define STREW_TOOLS_FORMATS_NPY_H

#include "tools/formats/StoredArray.h"

#include "absl/status/statusor.h"

#include <cstdint>
#include <string>
#include <string_view>

namespace strew::run {

/// How much of a file's start `parseNpy` may need.
inline constexpr int64_t kMostNpyHeaderBytes = 1 << 17;

/// `start` is the first `kMostNpyHeaderBytes` of a file of `fileSize` bytes, or all of it.
absl::StatusOr<StoredArray> parseNpy(std::string_view start, int64_t fileSize);

/// The narrowest type of NumPy or ml_dtypes that holds `type`.
abi::ElementType npyTypeFor(abi::ElementType type);

/// For a row-major, little-endian array of such a type.
std::string npyHeader(abi::ElementType type, ShapeRef shape);

} // namespace strew::run

#endif // STREW_TOOLS_FORMATS_NPY_H
