#include "conversion/Passes.h"

#include "conversion/Backend.h"
#include "conversion/bufferize/Bufferize.h"
#include "conversion/cpu/Passes.h"
#include "conversion/fuse/Passes.h"
#include "conversion/gpu/Passes.h"
#include "conversion/host/Passes.h"
#include "conversion/ir/Ops.h"
#include "dialect/Dialect.h"
#include "dialect/LocalProgram.h"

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

namespace mlir::strew {

#define GEN_PASS_DEF_ASSEMBLEKERNELS
#define GEN_PASS_DEF_BUFFERIZE
#define GEN_PASS_DEF_CPUTOLLVM
#define GEN_PASS_DEF_ENQUEUEWORK
#define GEN_PASS_DEF_EXPANDSCATTERS
#define GEN_PASS_DEF_FUSE
#define GEN_PASS_DEF_FUSEBIASES
#define GEN_PASS_DEF_GENERALIZE
#define GEN_PASS_DEF_GPUTOLLVM
#define GEN_PASS_DEF_GROUPROWS
#define GEN_PASS_DEF_KEEPSCALARSONDEVICE
#define GEN_PASS_DEF_MAPKERNELS
#define GEN_PASS_DEF_OUTLINEKERNELS
#define GEN_PASS_DEF_OVERLAPCOLLECTIVES
#define GEN_PASS_DEF_PLANMEMORY
#define GEN_PASS_DEF_SHAREKERNELS
#define GEN_PASS_DEF_SIMPLIFYBODIES
#define GEN_PASS_DEF_SPLITPRODUCTS
#define GEN_PASS_DEF_SPLITREDUCTIONS
#define GEN_PASS_DEF_TILECHAINS
#define GEN_PASS_DEF_VERSIONKERNELS
#define GEN_PASS_DEF_WIDENSUMS
#include "conversion/Passes.h.inc"

void registerConversionDialects(DialectRegistry &registry) {
  registry.insert<affine::AffineDialect, arith::ArithDialect, cf::ControlFlowDialect,
                  complex::ComplexDialect, func::FuncDialect, host::HostDialect,
                  linalg::LinalgDialect, LLVM::LLVMDialect, math::MathDialect, scf::SCFDialect,
                  StrewDialect, tensor::TensorDialect, ub::UBDialect, vector::VectorDialect>();
  cuda::registerDialects(registry);
}

namespace {

/// A pass that calls `Derived::apply`, which may use any of the back ends' dialects.
template <typename Derived, template <typename> typename Base>
struct ConversionPass : Base<Derived> {
  using Generated = Base<Derived>;
  using Generated::Generated;

  void getDependentDialects(DialectRegistry &registry) const override {
    registerConversionDialects(registry);
  }

  void runOnOperation() override {
    if (failed(static_cast<Derived *>(this)->apply(this->getOperation())))
      this->signalPassFailure();
  }
};

/// One that has no options and cannot fail.
template <typename Derived, template <typename> typename Base, void (*rewrite)(ModuleOp)>
struct SimplePass : ConversionPass<Derived, Base> {
  LogicalResult apply(ModuleOp module) { return rewrite(module), success(); }
};

struct WidenSums : SimplePass<WidenSums, impl::WidenSumsBase, widenSums> {};
struct SplitProducts : SimplePass<SplitProducts, impl::SplitProductsBase, splitProducts> {};
struct GroupRows : SimplePass<GroupRows, impl::GroupRowsBase, groupRows> {};
struct TileChains : SimplePass<TileChains, impl::TileChainsBase, tileChains> {};
struct ShareKernels : SimplePass<ShareKernels, impl::ShareKernelsBase, shareKernels> {};
struct OutlineKernels : SimplePass<OutlineKernels, impl::OutlineKernelsBase, outlineKernels> {};
struct SplitReductions
    : SimplePass<SplitReductions, impl::SplitReductionsBase, cuda::splitReductions> {};
struct KeepScalarsOnDevice
    : SimplePass<KeepScalarsOnDevice, impl::KeepScalarsOnDeviceBase, cuda::keepScalarsOnDevice> {};
struct OverlapCollectives
    : SimplePass<OverlapCollectives, impl::OverlapCollectivesBase, cuda::overlapCollectives> {};
struct VersionKernels : SimplePass<VersionKernels, impl::VersionKernelsBase, cuda::versionKernels> {
};
struct MapKernels : SimplePass<MapKernels, impl::MapKernelsBase, cuda::mapKernels> {};

template <typename Rewrite, typename... Options>
LogicalResult forEachLocal(ModuleOp module, Rewrite rewrite, const Options &...options) {
  for (func::FuncOp function : module.getOps<func::FuncOp>())
    if (function->hasAttr(kPartitionedAttr))
      rewrite(function, options...);
  return success();
}

struct Generalize : ConversionPass<Generalize, impl::GeneralizeBase> {
  using ConversionPass::ConversionPass;
  LogicalResult apply(ModuleOp module) {
    return failed(checkLocalProgram(module))
               ? failure()
               : forEachLocal(module, generalize, hostOptions(isCuda));
  }
};

struct ExpandScatters : ConversionPass<ExpandScatters, impl::ExpandScattersBase> {
  using ConversionPass::ConversionPass;
  LogicalResult apply(ModuleOp module) {
    return forEachLocal(module, expandScatters, hostOptions(isCuda));
  }
};

struct SimplifyBodies : ConversionPass<SimplifyBodies, impl::SimplifyBodiesBase> {
  LogicalResult apply(ModuleOp module) { return forEachLocal(module, simplifyBodies); }
};

struct Fuse : ConversionPass<Fuse, impl::FuseBase> {
  using ConversionPass::ConversionPass;
  LogicalResult apply(ModuleOp module) {
    return forEachLocal(module, markFusedOps, hostOptions(isCuda));
  }
};

struct Bufferize : ConversionPass<Bufferize, impl::BufferizeBase> {
  using ConversionPass::ConversionPass;
  LogicalResult apply(ModuleOp module) { return bufferize(module, hostOptions(isCuda)); }
};

struct FuseBiases : ConversionPass<FuseBiases, impl::FuseBiasesBase> {
  using ConversionPass::ConversionPass;
  LogicalResult apply(ModuleOp module) { return fuseBiases(module, isCpu), success(); }
};

struct PlanMemory : ConversionPass<PlanMemory, impl::PlanMemoryBase> {
  using ConversionPass::ConversionPass;
  LogicalResult apply(ModuleOp module) {
    if (alignment <= 0 || !llvm::isPowerOf2_64(alignment))
      return emitError(module.getLoc()) << "the alignment must be a power of two";
    return planMemory(module, alignment, keepsApart), success();
  }
};

struct CpuToLlvm : ConversionPass<CpuToLlvm, impl::CpuToLlvmBase> {
  LogicalResult apply(ModuleOp module) { return convertCpuToLlvm(module); }
};

struct EnqueueWork : ConversionPass<EnqueueWork, impl::EnqueueWorkBase> {
  using ConversionPass::ConversionPass;
  LogicalResult apply(ModuleOp module) { return cuda::enqueueWork(module, allowsTf32), success(); }
};

struct AssembleKernels : ConversionPass<AssembleKernels, impl::AssembleKernelsBase> {
  using ConversionPass::ConversionPass;
  LogicalResult apply(ModuleOp module) { return cuda::assembleKernels(module, chip); }
};

struct GpuToLlvm : ConversionPass<GpuToLlvm, impl::GpuToLlvmBase> {
  using ConversionPass::ConversionPass;
  LogicalResult apply(ModuleOp module) { return cuda::convertToLibrary(module, chip); }
};

} // namespace

} // namespace mlir::strew
