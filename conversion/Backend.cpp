#include "conversion/Backend.h"

#include "conversion/FitTarget.h"
#include "conversion/Passes.h"
#include "conversion/gpu/Passes.h"
#include "conversion/gpu/Staging.h"
#include "conversion/host/Footprint.h"
#include "conversion/native/Native.h"
#include "runtime/Abi.h"
#include "transforms/Passes.h"

#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"

namespace mlir::strew {

static void addToHost(OpPassManager &passes, bool isCuda) {
  passes.addPass(createGeneralize({isCuda}));
  passes.addPass(createExpandScatters({isCuda}));
  passes.addPass(createSimplifyBodies());
  passes.addPass(createFuse({isCuda}));
  passes.addPass(createBufferize({isCuda}));
  passes.addPass(createWidenSums());
}

/// As far as a host program whose memory is planned.
static void addToPlannedHost(OpPassManager &passes, Target target, bool keepsApart = false) {
  addToHost(passes, target == Target::Cuda);
  if (target == Target::Cpu) {
    passes.addPass(createGroupRows());
    passes.addPass(createTileChains());
    passes.addPass(createFuseBiases({/*isCpu=*/true}));
    passes.addPass(createSplitProducts());
    passes.addPass(createPlanMemory());
  } else {
    passes.addPass(createSplitReductions());
    passes.addPass(createGroupRows());
    passes.addPass(createKeepScalarsOnDevice());
    passes.addPass(createFuseBiases());
    passes.addPass(createOverlapCollectives());
    // Only now, since collectives do not overlap with a branch.
    passes.addPass(createSplitProducts());
    passes.addPass(createPlanMemory({::strew::abi::kAlignment, keepsApart}));
  }
}

/// `--strew-to-cpu` or `--strew-to-gpu`.
static void addToTarget(OpPassManager &passes, Target target, bool allowsTf32 = false,
                        bool keepsTemporariesApart = false) {
  addToPlannedHost(passes, target, keepsTemporariesApart);
  passes.addPass(target == Target::Cuda ? createVersionKernels() : createShareKernels());
  passes.addPass(createOutlineKernels());
  if (target == Target::Cuda) {
    passes.addPass(createMapKernels());
    passes.addPass(createEnqueueWork({allowsTf32}));
  }
}

/// A GPU's host does no arithmetic to speak of, and is often not the machine that compiles.
static Processor processorFor(const BackendOptions &options) {
  return options.target == Target::Cpu ? Processor::This : Processor::Any;
}

static LogicalResult lower(ModuleOp module, const BackendOptions &options, bool reachesLlvm) {
  PassManager passes(module.getContext());
  // This fails in a program that has not registered those options.
  (void)applyPassManagerCLOptions(passes);
  applyDefaultTimingPassManagerCLOptions(passes);
  addToTarget(passes, options.target, options.allowsTf32, options.keepsTemporariesApart);
  if (reachesLlvm)
    passes.addPass(options.target == Target::Cpu ? createCpuToLlvm()
                                                 : createGpuToLlvm({options.chip}));
  return success(succeeded(verify(module)) && succeeded(passes.run(module)));
}

int64_t heldBytes(Operation *local, Target target) {
  PassManager passes(local->getContext());
  passes.enableVerifier(false);
  addToPlannedHost(passes, target);
  TrialModule trial(local);
  if (failed(trial.lower([&](ModuleOp module) { return passes.run(module); })))
    return 0;
  return target == Target::Cpu ? footprintOf(trial.entry(), ::strew::abi::Target::Cpu)
                               : cuda::footprintWithStaging(trial.entry());
}

void addShardingPasses(OpPassManager &manager, const SpmdOptions &options, Target target,
                       std::vector<Report> *reports) {
  if (reports || !options.memoryLimit.empty())
    return manager.addPass(createFitTarget(options, target, reports));
  addPlanningPass(manager, options);
  if (options.partitions)
    addLocalPasses(manager, options);
}

static void addToLocal(OpPassManager &passes, const SpmdPipelineOptions &given, Target target) {
  const SpmdOptions options = given.start(passes);
  addNormalizingPasses(passes, options);
  addShardingPasses(passes, options, target);
}

static FailureOr<std::string> toGpuText(ModuleOp module, const BackendOptions &options,
                                        Artifact artifact) {
  if (options.target == Target::Cpu)
    return emitError(module.getLoc()) << "--emit=gpu and --emit=ptx need --target=cuda";
  if (failed(lower(module, options, /*reachesLlvm=*/false)))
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
  if (failed(lower(module, options, /*reachesLlvm=*/true)))
    return failure();
  if (artifact == Artifact::Llvm)
    return toLlvmIr(module, processorFor(options));
  FailureOr<Objects> objects = toObjects(module, processorFor(options));
  if (failed(objects))
    return failure();
  return linkSharedLibrary(*objects, module.getLoc());
}

FailureOr<LoadedLibrary> compileToMemory(ModuleOp module, const BackendOptions &options) {
  if (failed(lower(module, options, /*reachesLlvm=*/true)))
    return failure();
  FailureOr<Objects> objects = toObjects(module, processorFor(options));
  if (failed(objects))
    return failure();
  return loadObjects(*objects, module.getLoc());
}

namespace {

struct ToHostOptions : PassPipelineOptions<ToHostOptions> {
  Option<bool> isCuda{*this, "cuda", llvm::cl::desc("As for --strew-bufferize")};
};

struct ToGpuOptions : PassPipelineOptions<ToGpuOptions> {
  Option<bool> allowsTf32{*this, "tf32", llvm::cl::desc("As for --strew-enqueue-work")};
};

struct GpuPipelineOptions : SpmdPipelineOptions {
  GpuPipelineOptions() { hardware = "h100"; }

  Option<bool> allowsTf32{*this, "tf32", llvm::cl::desc("As for --strew-enqueue-work")};
  Option<std::string> chip{*this, "chip", llvm::cl::desc("As for --strew-assemble-kernels")};
};

} // namespace

void registerConversionPasses() {
  registerBackendPasses();
  PassPipelineRegistration<ToHostOptions>(
      "strew-to-host", "From a local program to kernels, products and collectives on memory",
      [](OpPassManager &passes, const ToHostOptions &options) {
        addToHost(passes, options.isCuda);
      });
  PassPipelineRegistration<>("strew-to-cpu", "From a local program to a host program for the CPU",
                             [](OpPassManager &passes) { addToTarget(passes, Target::Cpu); });
  PassPipelineRegistration<ToGpuOptions>(
      "strew-to-gpu", "From a local program to GPU kernels, cuBLAS calls and NCCL collectives",
      [](OpPassManager &passes, const ToGpuOptions &options) {
        addToTarget(passes, Target::Cuda, options.allowsTf32);
      });
  PassPipelineRegistration<SpmdPipelineOptions>(
      "strew-cpu-pipeline", "From an annotated or a local program to the LLVM dialect",
      [](OpPassManager &passes, const SpmdPipelineOptions &options) {
        addToLocal(passes, options, Target::Cpu);
        addToTarget(passes, Target::Cpu);
        passes.addPass(createCpuToLlvm());
      });
  PassPipelineRegistration<GpuPipelineOptions>(
      "strew-gpu-pipeline", "From an annotated or a local program to cubins and PTX",
      [](OpPassManager &passes, const GpuPipelineOptions &options) {
        addToLocal(passes, options, Target::Cuda);
        addToTarget(passes, Target::Cuda, options.allowsTf32);
        passes.addPass(createAssembleKernels({options.chip}));
      });
}

} // namespace mlir::strew
