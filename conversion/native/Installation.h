// Where the programs that the compiler runs are kept.

#ifndef STREW_CONVERSION_NATIVE_INSTALLATION_H
#define STREW_CONVERSION_NATIVE_INSTALLATION_H

#include "llvm/ADT/StringRef.h"

#include <string>

namespace mlir::strew {

/// The root of the package that this code was loaded from if `file` is under it, else the root of
/// the toolchain that built it.
std::string installationWith(llvm::StringRef file);

} // namespace mlir::strew

#endif // STREW_CONVERSION_NATIVE_INSTALLATION_H
