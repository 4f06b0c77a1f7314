// From the LLVM dialect to machine code.

#ifndef STREW_CONVERSION_NATIVE_NATIVE_H
#define STREW_CONVERSION_NATIVE_NATIVE_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Support/LLVM.h"

#include <cstdint>
#include <string>
#include <vector>

namespace mlir::strew {

/// The processors on which code must run.
enum class Processor : uint8_t { This, Any };

/// The instruction set extensions that code for this one may use, sorted.
std::vector<std::string> hostCpuFeatures();

/// Optimised, as text.
FailureOr<std::string> toLlvmIr(ModuleOp module, Processor processor);

/// Object files that together export `strew_library` alone.
using Objects = std::vector<std::string>;
FailureOr<Objects> toObjects(ModuleOp module, Processor processor);

/// A shared library that needs only the C library, with its checksum. Errors are reported at
/// `location`.
FailureOr<std::string> linkSharedLibrary(const Objects &objects, Location location);

/// The arguments of `strew_program_adopt`.
struct LoadedLibrary {
  const void *library;
  void (*release)(void *owner);
  void *owner;
};

FailureOr<LoadedLibrary> loadObjects(const Objects &objects, Location location);

} // namespace mlir::strew

#endif // STREW_CONVERSION_NATIVE_NATIVE_H
