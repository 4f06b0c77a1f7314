#ifndef STREW_TOOLS_RUN_RESULTFILE_H
#define STREW_TOOLS_RUN_RESULTFILE_H

#include "support/OutputFile.h"
#include "tools/run/Instance.h"

#include "absl/status/status.h"

#include <span>
#include <string>

namespace strew::run {

/// Results in the format that the file's name says: .npz, .safetensors, or else .npy.
struct ResultFile {
  static bool holdsSeveral(const std::string &path);

  /// Checks the name, and that the format has the results' types.
  absl::Status verify() const;
  /// Each process writes its own part. `file` is open in the process of rank 0, which is left to
  /// commit it.
  absl::Status write(const Instance &instance);

  std::string path;
  std::span<const Tensor> results;
  OutputFile file;
};

absl::Status toStatus(const FileError &error);

} // namespace strew::run

#endif // STREW_TOOLS_RUN_RESULTFILE_H
