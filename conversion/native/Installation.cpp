#include "conversion/native/Installation.h"

#include "toolchain/Prefix.h"

#include "llvm/ADT/Twine.h"
#include "llvm/Support/FileSystem.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

namespace mlir::strew {

/// The unpacked archive or wheel from which this code was loaded, if it was.
static std::optional<std::filesystem::path> packageRoot() {
  Dl_info info;
  // For a program, dladdr gives only the name that it was started with.
  const bool isLibrary = dladdr(reinterpret_cast<void *>(&packageRoot), &info) != 0 &&
                         std::string_view(info.dli_fname).ends_with(".so");
  std::error_code ignored;
  const auto binary =
      std::filesystem::canonical(isLibrary ? info.dli_fname : "/proc/self/exe", ignored);
  const auto root = binary.parent_path().parent_path();
  return exists(root / "bin/ld.lld", ignored) ? std::optional(root) : std::nullopt;
}

std::string linkerFolder() { return packageRoot().value_or(STREW_TOOLCHAIN_PREFIX) / "bin"; }

llvm::Expected<std::string> findCudaToolkit() {
  std::string toolkit = STREW_TOOLCHAIN_PREFIX;
  if (const char *chosen = std::getenv("STREW_CUDA_TOOLKIT"); chosen && *chosen)
    toolkit = chosen;
  else if (std::optional<std::filesystem::path> root = packageRoot())
    toolkit = root->parent_path() / "nvidia/cu13";
  for (const char *file : {"bin/ptxas", "bin/fatbinary", "nvvm/libdevice/libdevice.10.bc"})
    if (!llvm::sys::fs::exists(toolkit + "/" + file))
      return llvm::createStringError(
          llvm::Twine("compiling for CUDA needs ") + file + " in " + toolkit +
          ": set STREW_CUDA_TOOLKIT to a CUDA 13 toolkit, or pip install strew's extra [cuda]");
  return toolkit;
}

} // namespace mlir::strew
