#include "conversion/gpu/Passes.h"

#include "conversion/gpu/Ops.h"
#include "conversion/host/Ops.h"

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

template <typename Derived>
struct GpuPass : PassWrapper<Derived, OperationPass<ModuleOp>> {
  GpuPass() = default;
  GpuPass(const GpuPass &other) : PassWrapper<Derived, OperationPass<ModuleOp>>(other) {}

  void getDependentDialects(DialectRegistry &registry) const override {
    registerDialects(registry);
  }

  Pass::Option<bool> allowsTf32{*this, "tf32", llvm::cl::desc("Lets cuBLAS multiply f32 as TF32")};
};

struct ToGpuPass : GpuPass<ToGpuPass> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ToGpuPass)

  StringRef getArgument() const override { return "strew-to-gpu"; }
  StringRef getDescription() const override {
    return "Turn a local program into GPU kernels, cuBLAS calls and NCCL collectives";
  }
  void runOnOperation() override {
    if (failed(convertToGpu(getOperation(), allowsTf32)))
      signalPassFailure();
  }
};

struct GpuPipelinePass : GpuPass<GpuPipelinePass> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(GpuPipelinePass)

  GpuPipelinePass() = default;
  GpuPipelinePass(const GpuPipelinePass &other) : GpuPass(other) {}

  StringRef getArgument() const override { return "strew-gpu-pipeline"; }
  StringRef getDescription() const override {
    return "Run --strew-to-gpu, and compile the kernels through NVVM to cubins and PTX";
  }
  void runOnOperation() override {
    if (failed(convertToGpu(getOperation(), allowsTf32)) ||
        failed(assembleKernels(getOperation(), chip)))
      signalPassFailure();
  }

  Option<std::string> chip{*this, "chip", llvm::cl::desc("By default, sm_80 and sm_90")};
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
  PassRegistration<GpuPipelinePass>();
}

} // namespace mlir::strew::cuda
