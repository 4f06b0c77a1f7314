#ifndef STREW_RUNTIME_BACKEND_LIBRARYFILE_H
#define STREW_RUNTIME_BACKEND_LIBRARYFILE_H

#include "absl/status/statusor.h"

#include <cstdint>
#include <memory>
#include <string>

namespace strew::runtime {

/// A private copy of a shared library, checked and then loaded. Nothing that happens to the file
/// afterwards reaches it, and opening the path again gives what the file holds by then.
struct LibraryFile {
  static absl::StatusOr<LibraryFile> open(const std::string &path);

  /// From `dlopen`.
  std::shared_ptr<void> handle;
  uint32_t checksum = 0;
};

} // namespace strew::runtime

#endif // STREW_RUNTIME_BACKEND_LIBRARYFILE_H
