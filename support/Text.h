#ifndef STREW_SUPPORT_TEXT_H
#define STREW_SUPPORT_TEXT_H

#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBuffer.h"

#include <memory>

namespace strew {

using TextOrError = llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>>;

/// Gives UTF-8 without a byte-order mark, from that or from UTF-16 or UTF-32 with one. MLIR's
/// bytecode passes unchanged. Errors leave out the file's name.
TextOrError decodeText(std::unique_ptr<llvm::MemoryBuffer> file);

TextOrError readText(llvm::StringRef path);

} // namespace strew

#endif // STREW_SUPPORT_TEXT_H
