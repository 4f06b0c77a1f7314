#include "conversion/native/Installation.h"

#include "toolchain/Prefix.h"

#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <dlfcn.h>

#include <string>

namespace mlir::strew {

/// The shared library or program that holds this function.
static std::string ownFile() {
  Dl_info info;
  llvm::SmallString<256> library;
  // For a program, dladdr gives only the name that it was started with.
  if (dladdr(reinterpret_cast<void *>(&ownFile), &info) != 0 &&
      llvm::StringRef(info.dli_fname).ends_with(".so") &&
      !llvm::sys::fs::real_path(info.dli_fname, library))
    return library.str().str();
  return llvm::sys::fs::getMainExecutable("", nullptr);
}

std::string installationWith(llvm::StringRef file) {
  using llvm::sys::path::parent_path;
  std::string root = parent_path(parent_path(ownFile())).str();
  return llvm::sys::fs::exists(root + "/" + file) ? root : STREW_TOOLCHAIN_PREFIX;
}

} // namespace mlir::strew
