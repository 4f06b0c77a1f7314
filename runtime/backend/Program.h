#ifndef STREW_RUNTIME_BACKEND_PROGRAM_H
#define STREW_RUNTIME_BACKEND_PROGRAM_H

#include "runtime/Abi.h"
#include "runtime/descriptor/Descriptor.h"

#include "absl/status/statusor.h"

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace strew::runtime {

/// Compiled code in memory, and its checked descriptor.
class Program {
public:
  static absl::StatusOr<std::shared_ptr<const Program>> load(const std::string &path);
  /// `owner` keeps the code in memory.
  static absl::StatusOr<std::shared_ptr<const Program>>
  adopt(const abi::Library &library, std::shared_ptr<void> owner,
        std::optional<uint32_t> fileChecksum = {});

  const abi::Descriptor &descriptor() const { return description; }
  const abi::EntryCode &code(int64_t entry) const { return library.entries[entry]; }
  /// Null if there is nothing to prepare.
  abi::Preparation preparation(int64_t entry) const {
    return library.preparations ? library.preparations[entry] : nullptr;
  }
  /// Null unless the entry pauses.
  decltype(abi::EntryCode::run) resumption(int64_t entry) const {
    return library.resumptions ? library.resumptions[entry] : nullptr;
  }
  const abi::Blob &blob(int64_t index) const { return library.blobs[index]; }
  /// The most bytes that a rank may hold in a call, or `abi::kNoMemoryLimit`.
  int64_t memoryLimit(int64_t entry) const;
  /// Of the descriptor, and the same in every process.
  int64_t fingerprint() const { return hash; }
  /// Also of the constants and, if it was loaded from a file, the code.
  int64_t fullFingerprint() const;

private:
  Program() = default;

  std::shared_ptr<void> owner;
  abi::Library library{};
  abi::Descriptor description;
  uint32_t hash = 0;
  std::optional<uint32_t> fileChecksum;
};

} // namespace strew::runtime

#endif // STREW_RUNTIME_BACKEND_PROGRAM_H
