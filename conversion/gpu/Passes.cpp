#include "conversion/gpu/Passes.h"

#include "conversion/gpu/Ops.h"
#include "conversion/ir/Ops.h"
#include "transforms/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Target/LLVM/NVVM/Target.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"

namespace mlir::strew::cuda {
namespace {

struct ToGpuPass : PassWrapper<ToGpuPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ToGpuPass)

  ToGpuPass() = default;
  ToGpuPass(const ToGpuPass &other) : PassWrapper(other) {}

  Option<bool> allowsTf32{*this, "tf32", llvm::cl::desc("Lets cuBLAS multiply f32 as TF32")};

  void getDependentDialects(DialectRegistry &registry) const override {
    registerDialects(registry);
  }
  StringRef getArgument() const override { return "strew-to-gpu"; }
  StringRef getDescription() const override {
    return "Turn a local program into GPU kernels, cuBLAS calls and NCCL collectives";
  }
  void runOnOperation() override {
    if (failed(convertToGpu(getOperation(), allowsTf32)))
      signalPassFailure();
  }
};

struct GpuPipelineOptions : SpmdPipelineOptions {
  GpuPipelineOptions() { hardware = "h100"; }

  Option<bool> allowsTf32{*this, "tf32", llvm::cl::desc("As for --strew-to-gpu")};
  Option<std::string> chip{*this, "chip", llvm::cl::desc("By default, sm_80 and sm_90")};
};

struct AssembleKernelsPass : PassWrapper<AssembleKernelsPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(AssembleKernelsPass)

  explicit AssembleKernelsPass(std::string chip) : chip(std::move(chip)) {}

  void getDependentDialects(DialectRegistry &registry) const override {
    registerDialects(registry);
  }
  void runOnOperation() override {
    if (failed(assembleKernels(getOperation(), chip)))
      signalPassFailure();
  }

  std::string chip;
};

} // namespace

void registerDialects(DialectRegistry &registry) {
  registry
      .insert<CudaDialect, host::HostDialect, arith::ArithDialect, cf::ControlFlowDialect,
              complex::ComplexDialect, func::FuncDialect, gpu::GPUDialect, linalg::LinalgDialect,
              LLVM::LLVMDialect, math::MathDialect, NVVM::NVVMDialect, scf::SCFDialect>();
  registerBuiltinDialectTranslation(registry);
  registerGPUDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerNVVMDialectTranslation(registry);
  NVVM::registerNVVMTargetInterfaceExternalModels(registry);
}

void registerPasses() {
  PassRegistration<ToGpuPass>();
  PassPipelineRegistration<GpuPipelineOptions>(
      "strew-gpu-pipeline",
      "From an annotated or a local program, through --strew-to-gpu and NVVM, to cubins and PTX",
      [](OpPassManager &passes, const GpuPipelineOptions &options) {
        options.build(passes, heldBytes);
        auto toGpu = std::make_unique<ToGpuPass>();
        toGpu->allowsTf32 = options.allowsTf32.getValue();
        passes.addPass(std::move(toGpu));
        passes.addPass(std::make_unique<AssembleKernelsPass>(options.chip));
      });
}

} // namespace mlir::strew::cuda
