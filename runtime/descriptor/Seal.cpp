#include "runtime/descriptor/Seal.h"

#include <elf.h>
#include <nmmintrin.h>

#include <algorithm>
#include <cstddef>
#include <cstring>

namespace strew::abi {

constexpr std::string_view kMark = "strw";
constexpr size_t kMarkOffset = offsetof(Elf64_Ehdr, e_flags);

[[gnu::target("crc32")]] uint32_t checksum(std::string_view bytes, uint32_t before) {
  uint32_t sum = ~before;
  for (uint64_t word = 0; bytes.size() >= sizeof word; bytes.remove_prefix(sizeof word)) {
    std::memcpy(&word, bytes.data(), sizeof word);
    sum = _mm_crc32_u64(sum, word);
  }
  for (const char byte : bytes)
    sum = _mm_crc32_u8(sum, byte);
  return ~sum;
}

static std::string trailerFor(uint32_t sum) {
  return std::string(kMark).append(reinterpret_cast<const char *>(&sum), sizeof sum);
}

void seal(std::string &file) {
  file.replace(kMarkOffset, kMark.size(), kMark);
  file += trailerFor(checksum(file));
}

SealState inspectSeal(std::string_view file, uint32_t &sum) {
  const size_t end = file.size() - std::min(file.size(), kMark.size() + sizeof sum);
  const std::string_view body = file.substr(0, end), trailer = file.substr(end);
  sum = checksum(body);
  if (trailer == trailerFor(sum))
    return SealState::Intact;
  const bool isMarked = trailer.starts_with(kMark) ||
                        file.substr(std::min(file.size(), kMarkOffset)).starts_with(kMark);
  return isMarked ? SealState::Broken : SealState::Absent;
}

} // namespace strew::abi
