#include "conversion/host/Passes.h"
#include "conversion/Backend.h"
#include "conversion/bufferize/ToHost.h"
#include "conversion/cpu/Passes.h"
#include "conversion/gpu/Passes.h"
#include "conversion/ir/Ops.h"
#include "dialect/Dialect.h"
#include "transforms/Passes.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"

namespace mlir::strew {

#define GEN_PASS_DECL
#include "conversion/Passes.h.inc"

#define GEN_PASS_DEF_CPUTOLLVM
#define GEN_PASS_DEF_GROUPROWS
#define GEN_PASS_DEF_OUTLINEKERNELS
#define GEN_PASS_DEF_PLANMEMORY
#define GEN_PASS_DEF_SHAREKERNELS
#define GEN_PASS_DEF_TILECHAINS
#define GEN_PASS_DEF_TOCPU
#define GEN_PASS_DEF_TOHOST
#include "conversion/Passes.h.inc"

void registerConversionDialects(DialectRegistry &registry) {
  registry.insert<affine::AffineDialect, arith::ArithDialect, cf::ControlFlowDialect,
                  complex::ComplexDialect, func::FuncDialect, host::HostDialect,
                  linalg::LinalgDialect, LLVM::LLVMDialect, math::MathDialect, scf::SCFDialect,
                  StrewDialect, tensor::TensorDialect, ub::UBDialect, vector::VectorDialect>();
  cuda::registerDialects(registry);
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
}

namespace {

/// A pass that calls `Derived::apply`, which may use any of the back ends' dialects.
template <typename Derived, template <typename> typename Base>
struct ConversionPass : Base<Derived> {
  void getDependentDialects(DialectRegistry &registry) const override {
    registerConversionDialects(registry);
  }

  void runOnOperation() override {
    if (failed(static_cast<Derived *>(this)->apply(this->getOperation())))
      this->signalPassFailure();
  }
};

struct ToHost : ConversionPass<ToHost, impl::ToHostBase> {
  LogicalResult apply(ModuleOp module) { return convertToHost(module, cpuHostOptions()); }
};

struct GroupRows : ConversionPass<GroupRows, impl::GroupRowsBase> {
  LogicalResult apply(ModuleOp module) { return groupRows(module), success(); }
};

struct TileChains : ConversionPass<TileChains, impl::TileChainsBase> {
  LogicalResult apply(ModuleOp module) { return tileChains(module), success(); }
};

struct ShareKernels : ConversionPass<ShareKernels, impl::ShareKernelsBase> {
  LogicalResult apply(ModuleOp module) { return shareKernels(module), success(); }
};

struct PlanMemory : ConversionPass<PlanMemory, impl::PlanMemoryBase> {
  PlanMemory() = default;
  explicit PlanMemory(PlanMemoryOptions options) { alignment = options.alignment; }

  LogicalResult apply(ModuleOp module) {
    if (alignment <= 0 || !llvm::isPowerOf2_64(alignment))
      return emitError(module.getLoc()) << "the alignment must be a power of two";
    return planMemory(module, alignment), success();
  }
};

struct OutlineKernels : ConversionPass<OutlineKernels, impl::OutlineKernelsBase> {
  LogicalResult apply(ModuleOp module) { return outlineKernels(module), success(); }
};

struct ToCpu : ConversionPass<ToCpu, impl::ToCpuBase> {
  LogicalResult apply(ModuleOp module) { return convertToCpu(module); }
};

struct CpuToLlvm : ConversionPass<CpuToLlvm, impl::CpuToLlvmBase> {
  LogicalResult apply(ModuleOp module) { return convertCpuToLlvm(module); }
};

#define GEN_PASS_REGISTRATION
#include "conversion/Passes.h.inc"

} // namespace

void registerConversionPasses() {
  registerBackendPasses();
  cuda::registerPasses();
  PassPipelineRegistration<SpmdPipelineOptions>(
      "strew-cpu-pipeline", "From an annotated or a local program to the LLVM dialect",
      [](OpPassManager &passes, const SpmdPipelineOptions &options) {
        options.build(passes, heldBytesOnCpu);
        passes.addPass(createToCpu());
        passes.addPass(createCpuToLlvm());
      });
}

} // namespace mlir::strew
