// Checks the paths that a tool is asked to write, before it does any work.

#ifndef STREW_SUPPORT_OUTPUTPATHS_H
#define STREW_SUPPORT_OUTPUTPATHS_H

#include "support/OutputFile.h"

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace strew {

/// Whether both lead to one regular file, or would once it is written, by whatever links.
bool isSameFile(const std::string &a, const std::string &b);

/// Refuses an output that is one of the inputs, or another output. `-` is the standard stream.
[[nodiscard]] FileError verifyDistinct(std::span<const std::string> inputs,
                                       std::span<const std::string> outputs);

/// In lower case, with its dot.
std::string extensionOf(const std::string &path);

/// Refuses a name that says a known format other than those of `extensions`. `contents` is for the
/// message, such as "a library".
[[nodiscard]] FileError verifyFormat(const std::string &path, std::string_view contents,
                                     const std::vector<std::string_view> &extensions);

} // namespace strew

#endif // STREW_SUPPORT_OUTPUTPATHS_H
