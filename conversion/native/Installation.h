// Where the programs that the compiler runs are kept.

#ifndef STREW_CONVERSION_NATIVE_INSTALLATION_H
#define STREW_CONVERSION_NATIVE_INSTALLATION_H

#include "llvm/Support/Error.h"

#include <string>

namespace mlir::strew {

/// The folder of `ld.lld`: the package's that this code was loaded from, else the toolchain's.
std::string linkerFolder();

/// The folder with NVIDIA's `bin/ptxas`, `bin/fatbinary` and libdevice: the one that
/// STREW_CUDA_TOOLKIT names, else that of NVIDIA's wheels beside a package, else the toolchain's.
llvm::Expected<std::string> findCudaToolkit();

} // namespace mlir::strew

#endif // STREW_CONVERSION_NATIVE_INSTALLATION_H
