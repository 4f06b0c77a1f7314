#ifndef STREW_TOOLS_RUN_INPUTFILE_H
#define STREW_TOOLS_RUN_INPUTFILE_H

#include "tools/formats/StoredArray.h"
#include "tools/run/Input.h"

#include "absl/status/statusor.h"

#include <memory>
#include <string>

namespace strew::run {

// Errors leave out the path.
absl::StatusOr<StoredArray> readNpyHeader(const std::string &path);
/// Of a .safetensors or .npz file.
absl::StatusOr<NamedArrays> readNamedHeaders(const std::string &path);

/// Converts to any type of the same kind. An integer that does not fit is an error.
std::unique_ptr<Input> inputFromFile(const std::string &path, const StoredArray &array);

} // namespace strew::run

#endif // STREW_TOOLS_RUN_INPUTFILE_H
