// The checksum that the compiler puts on a library's file, and that the runtime checks before it
// loads the file.
//
// The seal is a mark in the ELF header's unused flags, and a trailer with the same mark and the
// checksum of all that comes before. With a mark at each end, a file that has lost either end is
// still known to need a checksum.

#ifndef STREW_RUNTIME_DESCRIPTOR_SEAL_H
#define STREW_RUNTIME_DESCRIPTOR_SEAL_H

#include <cstdint>
#include <string>
#include <string_view>

namespace strew::abi {

/// CRC-32C, continued from the checksum of the bytes `before`.
uint32_t checksum(std::string_view bytes, uint32_t before = 0);

/// `file` is a whole ELF library.
void seal(std::string &file);

enum class SealState : uint8_t { Intact, Broken, Absent };

/// Also gives the file's checksum, without its trailer's.
SealState inspectSeal(std::string_view file, uint32_t &sum);

} // namespace strew::abi

#endif // STREW_RUNTIME_DESCRIPTOR_SEAL_H
