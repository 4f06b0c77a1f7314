#include "conversion/Backend.h"

#include "conversion/cpu/Passes.h"
#include "conversion/native/Native.h"

#include "mlir/IR/Verifier.h"

namespace mlir::strew {

static void loadDialects(MLIRContext &context) {
  DialectRegistry registry;
  registerConversionDialects(registry);
  context.appendDialectRegistry(registry);
  for (StringRef name : registry.getDialectNames())
    context.getOrLoadDialect(name);
}

/// A GPU's host does no arithmetic to speak of, and is often not the machine that compiles.
static Processor processorFor(const BackendOptions &options) {
  return options.target == Target::Cpu ? Processor::This : Processor::Any;
}

static LogicalResult lowerToLlvm(ModuleOp module, const BackendOptions &options) {
  if (options.target != Target::Cpu)
    return emitError(module.getLoc()) << "this build has no CUDA back end";
  loadDialects(*module.getContext());
  return success(succeeded(convertToCpu(module)) && succeeded(verify(module)) &&
                 succeeded(convertCpuToLlvm(module)));
}

FailureOr<std::string> compileToArtifact(ModuleOp module, const BackendOptions &options,
                                         Artifact artifact) {
  if (options.target == Target::Cpu &&
      (artifact == Artifact::GpuDialect || artifact == Artifact::Ptx))
    return emitError(module.getLoc()) << "--emit=gpu and --emit=ptx need --target=cuda";
  if (failed(lowerToLlvm(module, options)))
    return failure();
  if (artifact == Artifact::Llvm)
    return toLlvmIr(module, processorFor(options));
  FailureOr<std::string> object = toObject(module, processorFor(options));
  if (failed(object))
    return failure();
  return linkSharedLibrary(*object, module.getLoc());
}

FailureOr<LoadedLibrary> compileToMemory(ModuleOp module, const BackendOptions &options) {
  if (failed(lowerToLlvm(module, options)))
    return failure();
  FailureOr<std::string> object = toObject(module, processorFor(options));
  if (failed(object))
    return failure();
  return loadObject(*object, module.getLoc());
}

} // namespace mlir::strew
