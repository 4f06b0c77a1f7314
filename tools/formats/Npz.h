// NumPy's .npz format: a zip archive of .npy files, stored or deflated.

#ifndef STREW_TOOLS_FORMATS_NPZ_H
#define STREW_TOOLS_FORMATS_NPZ_H

#include "tools/formats/StoredArray.h"

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace strew::run {

/// Gives so many bytes of a file from an offset, or an error if it ends before.
using ReadAt = absl::FunctionRef<absl::StatusOr<std::string>(int64_t offset, int64_t bytes)>;

bool startsAsZip(std::string_view start);

absl::StatusOr<NamedArrays> parseNpz(ReadAt read, int64_t fileSize);

/// The member's contents, once they have matched its checksum.
absl::StatusOr<std::string> extract(ReadAt read, const ZipMember &member);

uint32_t extendChecksum(uint32_t checksum, std::string_view bytes);

// For writing members without compression.

/// What comes just before the member's `start`. Its size depends only on the name.
std::string zipMemberHeader(const ZipMember &member);
/// What follows the last member.
std::string zipDirectory(std::span<const ZipMember> members);

} // namespace strew::run

#endif // STREW_TOOLS_FORMATS_NPZ_H
