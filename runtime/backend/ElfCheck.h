#ifndef STREW_RUNTIME_BACKEND_ELFCHECK_H
#define STREW_RUNTIME_BACKEND_ELFCHECK_H

#include <string_view>

namespace strew::runtime {

/// Says what is wrong with a library that has no checksum, or gives null. It finds a file that is
/// cut short, and zeroed stretches of its tables and code, but no change to its constants.
const char *findElfFlaw(std::string_view file);

} // namespace strew::runtime

#endif // STREW_RUNTIME_BACKEND_ELFCHECK_H
