// The records are those of PKWARE's APPNOTE.TXT, section 4.3.

#include "tools/formats/Npz.h"

#include "runtime/Errors.h"
#include "tools/formats/Npy.h"

#include <algorithm>
#include <initializer_list>
#include <utility>

// The toolchain has zlib, for LLVM, but not its header.
extern "C" {
int uncompress(void *output, unsigned long *outputSize, const void *input, unsigned long inputSize);
unsigned long crc32_z(unsigned long, const void *, size_t); // NOLINT(readability-identifier-naming)
}

namespace strew::run {
namespace {

using runtime::invalid;

constexpr std::string_view kMemberMagic = "PK\3\4";
constexpr std::string_view kEntryMagic = "PK\1\2";
constexpr std::string_view kEndMagic = "PK\5\6";
constexpr std::string_view kWideEndMagic = "PK\6\6";
constexpr std::string_view kLocatorMagic = "PK\6\7";
constexpr int64_t kMemberHeaderBytes = 30;
constexpr int64_t kEntryBytes = 46;
constexpr int64_t kEndBytes = 22;
constexpr int64_t kWideEndBytes = 56;
constexpr int64_t kLocatorBytes = 20;
/// In a field of 32 bits, it says that the value is among the entry's wide fields.
constexpr int64_t kSeeWideField = 0xffffffff;
constexpr int64_t kWideFieldsTag = 1;
constexpr int64_t kWideVersion = 45;
constexpr int64_t kDeflated = 8;
constexpr int64_t kMostDeflateRatio = 1032;

/// A little-endian field. What lies past the record's end reads as 0, and none is negative.
int64_t field(std::string_view record, size_t at, size_t bytes) {
  int64_t value = 0;
  record.substr(std::min(at, record.size())).copy(reinterpret_cast<char *>(&value), bytes);
  return value & ((int64_t{1} << 61) - 1);
}

/// From pairs of a value and its size in bytes.
std::string fields(std::initializer_list<std::pair<int64_t, size_t>> values) {
  std::string record;
  for (const auto &[value, bytes] : values)
    record.append(reinterpret_cast<const char *>(&value), bytes);
  return record;
}

absl::Status damaged() { return invalid("the zip archive is truncated or damaged"); }

absl::StatusOr<std::string> readDirectory(ReadAt read, int64_t fileSize) {
  constexpr int64_t kMostCommentBytes = 0xffff;
  const int64_t tailBytes = std::min(fileSize, kLocatorBytes + kEndBytes + kMostCommentBytes);
  STREW_ASSIGN_OR_RETURN(const std::string tail, read(fileSize - tailBytes, tailBytes));
  const size_t end = tail.rfind(kEndMagic);
  if (end == std::string::npos || end + kEndBytes > tail.size())
    return damaged();
  if (end < kLocatorBytes || !tail.substr(end - kLocatorBytes).starts_with(kLocatorMagic))
    return read(field(tail, end + 16, 4), field(tail, end + 12, 4));
  STREW_ASSIGN_OR_RETURN(const std::string wideEnd,
                         read(field(tail, end - kLocatorBytes + 8, 8), kWideEndBytes));
  return read(field(wideEnd, 48, 8), field(wideEnd, 40, 8));
}

absl::StatusOr<ZipMember> locate(ReadAt read, std::string_view entry, std::string_view name,
                                 std::string_view extras) {
  const int64_t method = field(entry, 10, 2);
  if ((field(entry, 8, 2) & 1) != 0 || (method != 0 && method != kDeflated))
    return invalid("it is encrypted, or compressed in another way than NumPy's");
  ZipMember member{.name = std::string(name),
                   .start = field(entry, 42, 4),
                   .storedBytes = field(entry, 20, 4),
                   .bytes = field(entry, 24, 4),
                   .checksum = static_cast<uint32_t>(field(entry, 16, 4)),
                   .isDeflated = method == kDeflated};
  size_t at = 0;
  while (at < extras.size() && field(extras, at, 2) != kWideFieldsTag)
    at += 4 + field(extras, at + 2, 2);
  at += 4;
  for (int64_t *value : {&member.bytes, &member.storedBytes, &member.start})
    if (*value == kSeeWideField)
      *value = field(extras, std::exchange(at, at + 8), 8);
  STREW_ASSIGN_OR_RETURN(const std::string header, read(member.start, kMemberHeaderBytes));
  member.start += kMemberHeaderBytes + field(header, 26, 2) + field(header, 28, 2);
  if (!header.starts_with(kMemberMagic) || member.bytes / kMostDeflateRatio > member.storedBytes)
    return damaged();
  return member;
}

absl::StatusOr<std::string> extractStart(ReadAt read, const ZipMember &member, int64_t bytes) {
  if (!member.isDeflated)
    return read(member.start, bytes);
  // Deflate never doubles its input.
  STREW_ASSIGN_OR_RETURN(std::string stream,
                         read(member.start, std::min(member.storedBytes, 2 * bytes + 1024)));
  // A zlib stream is a header, deflated data and a checksum. A member has no such checksum, so
  // zlib's verdict is of no use; the size and the member's own checksum judge.
  stream.insert(0, "\x78\x9c");
  std::string contents(bytes, '\0');
  unsigned long size = bytes;
  uncompress(contents.data(), &size, stream.data(), stream.size());
  if (size != contents.size())
    return damaged();
  return contents;
}

absl::StatusOr<StoredArray> arrayIn(ReadAt read, const absl::StatusOr<ZipMember> &member) {
  STREW_RETURN_IF_ERROR(member.status());
  STREW_ASSIGN_OR_RETURN(const std::string start,
                         extractStart(read, *member, std::min(member->bytes, kMostNpyHeaderBytes)));
  STREW_ASSIGN_OR_RETURN(StoredArray array, parseNpy(start, member->bytes));
  array.member = *member;
  return array;
}

/// What a member's header and its entry in the directory share. The sizes are in wide fields.
std::string describe(const ZipMember &member, int64_t wideFieldBytes) {
  constexpr int64_t kNameIsUtf8 = 1 << 11;
  constexpr int64_t kFirstDay = 0x21;
  return fields({{kWideVersion, 2},
                 {kNameIsUtf8, 2},
                 {0, 4},
                 {kFirstDay, 2},
                 {member.checksum, 4},
                 {-1, 8},
                 {member.name.size(), 2},
                 {4 + wideFieldBytes, 2}});
}

std::string nameAndSizes(const ZipMember &member, int64_t wideFieldBytes) {
  return member.name +
         fields({{kWideFieldsTag, 2}, {wideFieldBytes, 2}, {member.bytes, 8}, {member.bytes, 8}});
}

} // namespace

bool startsAsZip(std::string_view start) {
  return start.starts_with(kMemberMagic) || start.starts_with(kEndMagic);
}

absl::StatusOr<NamedArrays> parseNpz(ReadAt read, int64_t fileSize) {
  STREW_ASSIGN_OR_RETURN(const std::string directory, readDirectory(read, fileSize));
  NamedArrays arrays;
  for (std::string_view entry = directory; !entry.empty();) {
    const int64_t nameBytes = field(entry, 28, 2);
    const int64_t extraBytes = field(entry, 30, 2);
    const int64_t size = kEntryBytes + nameBytes + extraBytes + field(entry, 32, 2);
    if (!entry.starts_with(kEntryMagic) || size > std::ssize(entry))
      return damaged();
    const std::string_view name = entry.substr(kEntryBytes, nameBytes);
    if (name.ends_with("data.pkl"))
      return invalid("it is a pickle of PyTorch; save the weights as .safetensors");
    if (name.ends_with(".npy"))
      arrays.insert_or_assign(
          std::string(name.substr(0, name.rfind('.'))),
          arrayIn(read,
                  locate(read, entry, name, entry.substr(kEntryBytes + nameBytes, extraBytes))));
    entry.remove_prefix(size);
  }
  return arrays;
}

absl::StatusOr<std::string> extract(ReadAt read, const ZipMember &member) {
  STREW_ASSIGN_OR_RETURN(std::string contents, extractStart(read, member, member.bytes));
  if (extendChecksum(0, contents) != member.checksum)
    return invalid("it is damaged: its checksum does not match");
  return contents;
}

uint32_t extendChecksum(uint32_t checksum, std::string_view bytes) {
  return crc32_z(checksum, bytes.data(), bytes.size());
}

std::string zipMemberHeader(const ZipMember &member) {
  return absl::StrCat(kMemberMagic, describe(member, 16), nameAndSizes(member, 16));
}

std::string zipDirectory(std::span<const ZipMember> members) {
  std::string directory;
  int64_t start = 0;
  for (const ZipMember &member : members) {
    absl::StrAppend(&directory, kEntryMagic, fields({{kWideVersion, 2}}), describe(member, 24),
                    fields({{0, 6}, {0, 4}, {kSeeWideField, 4}}), nameAndSizes(member, 24),
                    fields({{start, 8}}));
    start = member.start + member.bytes;
  }
  const int64_t count = std::ssize(members);
  const int64_t size = std::ssize(directory);
  return absl::StrCat(directory, kWideEndMagic,
                      fields({{kWideEndBytes - 12, 8},
                              {kWideVersion, 2},
                              {kWideVersion, 2},
                              {0, 8},
                              {count, 8},
                              {count, 8},
                              {size, 8},
                              {start, 8}}),
                      kLocatorMagic, fields({{0, 4}, {start + size, 8}, {1, 4}}), kEndMagic,
                      fields({{0, 4}, {-1, 4}, {-1, 8}, {0, 2}}));
}

} // namespace strew::run
