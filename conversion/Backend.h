// What the tools call to turn a local program (docs/local-program.md) into code. Errors are
// reported as diagnostics of the module's context.

#ifndef STREW_CONVERSION_BACKEND_H
#define STREW_CONVERSION_BACKEND_H

#include "conversion/native/Native.h"
#include "transforms/Passes.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/Support/LLVM.h"

#include <cstdint>
#include <string>
#include <vector>

namespace mlir::strew {

enum class Target : uint8_t { Cpu, Cuda };

struct BackendOptions {
  Target target = Target::Cpu;
  /// For CUDA, such as `sm_90`. Empty means sm_80 and sm_90.
  std::string chip;
  /// For CUDA: cuBLAS may multiply f32 as TF32.
  bool allowsTf32 = false;
  /// For CUDA: each temporary is an allocation of its own.
  bool keepsTemporariesApart = false;
};

enum class Artifact : uint8_t { GpuDialect, Llvm, Ptx, Library };

/// The bytes of the file, for the caller to write atomically. Every partitioned function of
/// `module` becomes an entry. `module` is rewritten.
FailureOr<std::string> compileToArtifact(ModuleOp module, const BackendOptions &options,
                                         Artifact artifact);

/// Compiles into this process. The result outlives `module`, which is rewritten, and its context.
FailureOr<LoadedLibrary> compileToMemory(ModuleOp module, const BackendOptions &options);

/// What follows `addNormalizingPasses`, for a target: a memory limit, and the `peak_bytes` of the
/// reports on each function, also cover what its back end holds beyond the program's tensors.
void addShardingPasses(OpPassManager &manager, const SpmdOptions &options, Target target,
                       std::vector<Report> *reports = nullptr);

/// The dialects and extensions that the functions above and the passes below need.
void registerConversionDialects(DialectRegistry &registry);

/// `--strew-to-cpu`, `--strew-cpu-pipeline`, their GPU twins and the passes that they are made of.
void registerConversionPasses();

} // namespace mlir::strew

#endif // STREW_CONVERSION_BACKEND_H
