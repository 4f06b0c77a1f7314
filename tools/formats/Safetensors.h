// The header of a safetensors file: its length in 8 bytes, and then JSON.

#ifndef STREW_TOOLS_FORMATS_SAFETENSORS_H
#define STREW_TOOLS_FORMATS_SAFETENSORS_H

#include "tools/formats/StoredArray.h"

#include "absl/status/statusor.h"

#include <cstdint>
#include <string>
#include <string_view>

namespace strew::run {

inline constexpr int64_t kSafetensorsLengthBytes = 8;

/// The size of the whole header, from the file's first 8 bytes.
absl::StatusOr<int64_t> safetensorsHeaderSize(std::string_view start, int64_t fileSize);

absl::StatusOr<NamedArrays> parseSafetensors(std::string_view header, int64_t fileSize);

bool isSafetensorsType(abi::ElementType type);

/// Gives the header for arrays of such types, and sets their offsets.
std::string layOutSafetensors(ArrayList &arrays);

} // namespace strew::run

#endif // STREW_TOOLS_FORMATS_SAFETENSORS_H
