#include "conversion/Backend.h"

#include "conversion/cpu/Passes.h"
#include "conversion/gpu/Passes.h"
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

static LogicalResult lowerToTarget(ModuleOp module, const BackendOptions &options) {
  loadDialects(*module.getContext());
  LogicalResult converted = options.target == Target::Cpu
                                ? convertToCpu(module)
                                : cuda::convertToGpu(module, options.allowsTf32);
  return success(succeeded(converted) && succeeded(verify(module)));
}

static LogicalResult lowerToLlvm(ModuleOp module, const BackendOptions &options) {
  if (failed(lowerToTarget(module, options)))
    return failure();
  return options.target == Target::Cpu ? convertCpuToLlvm(module)
                                       : cuda::convertToLibrary(module, options.chip);
}

template <auto HeldBytes>
static int64_t withDialects(Operation *local) {
  loadDialects(*local->getContext());
  return HeldBytes(local);
}

auto heldBytesOn(Target target) -> int64_t (*)(Operation *local) {
  return target == Target::Cpu ? withDialects<heldBytesOnCpu> : withDialects<cuda::heldBytes>;
}

static FailureOr<std::string> toGpuText(ModuleOp module, const BackendOptions &options,
                                        Artifact artifact) {
  if (options.target == Target::Cpu)
    return emitError(module.getLoc()) << "--emit=gpu and --emit=ptx need --target=cuda";
  if (failed(lowerToTarget(module, options)))
    return failure();
  if (artifact == Artifact::Ptx)
    return cuda::compileToPtx(module, options.chip);
  std::string text;
  llvm::raw_string_ostream(text) << module << '\n';
  return text;
}

FailureOr<std::string> compileToArtifact(ModuleOp module, const BackendOptions &options,
                                         Artifact artifact) {
  if (artifact == Artifact::GpuDialect || artifact == Artifact::Ptx)
    return toGpuText(module, options, artifact);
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
