#include "conversion/native/Installation.h"

#include "support/Toolkits.h"
#include "toolchain/Prefix.h"

#include "llvm/ADT/Twine.h"
#include "llvm/Support/FileSystem.h"

#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

namespace mlir::strew {

static bool isPackaged() {
  return llvm::sys::fs::exists((::strew::ownRoot() / "bin/ld.lld").string());
}

std::string linkerFolder() {
  return (isPackaged() ? ::strew::ownRoot().string() : STREW_TOOLCHAIN_PREFIX) + "/bin";
}

/// Null if the toolkit is whole.
static const char *firstMissingFile(const std::filesystem::path &toolkit) {
  for (const char *file : {"bin/ptxas", "bin/fatbinary", "nvvm/libdevice/libdevice.10.bc"})
    if (!llvm::sys::fs::exists((toolkit / file).string()))
      return file;
  return nullptr;
}

llvm::Expected<std::string> findCudaToolkit() {
  if (const char *chosen = std::getenv("STREW_CUDA_TOOLKIT"); chosen && *chosen) {
    if (const char *file = firstMissingFile(chosen))
      return llvm::createStringError(llvm::Twine("compiling for CUDA needs ") + file + " in " +
                                     chosen + ", which STREW_CUDA_TOOLKIT names");
    return chosen;
  }
  std::vector<std::filesystem::path> roots = ::strew::cudaRoots();
  if (!isPackaged())
    roots.emplace(roots.begin(), STREW_TOOLCHAIN_PREFIX);
  for (const std::filesystem::path &root : roots)
    if (!firstMissingFile(root))
      return root.string();
  return llvm::createStringError(
      "compiling for CUDA needs NVIDIA's ptxas, fatbinary and libdevice: set CUDA_HOME to a CUDA "
      "13 toolkit, or pip install nvidia-cuda-nvcc and nvidia-nvvm");
}

} // namespace mlir::strew
