#ifndef STREW_SUPPORT_LARGESTACK_H
#define STREW_SUPPORT_LARGESTACK_H

#include <functional>

namespace strew {

/// Runs `work` on a stack that is about as large as the machine's memory.
///
/// MLIR's parsers and many passes recurse as deep as their input nests or as long as its chains of
/// ops are. On such a stack, depth costs memory like any other size, and only while it is used.
/// Gives false, and runs nothing, if the system has no room for it.
[[nodiscard]] bool runOnLargeStack(const std::function<void()> &work);

} // namespace strew

#endif // STREW_SUPPORT_LARGESTACK_H
