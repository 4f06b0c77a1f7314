#include "transforms/Passes.h"

#include "dialect/Dialect.h"
#include "transforms/Annotate.h"
#include "transforms/import/Import.h"
#include "transforms/normalize/Normalize.h"
#include "transforms/perturb/Perturb.h"
#include "transforms/plan/Graph.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Tensor/IR/TensorInferTypeOpInterfaceImpl.h"
#include "mlir/Transforms/Passes.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

#include <utility>

namespace mlir::strew {

#define GEN_PASS_DEF_ANNOTATEPASS
#define GEN_PASS_DEF_CHECKBOUNDSPASS
#define GEN_PASS_DEF_DECOMPOSEMATMULPASS
#define GEN_PASS_DEF_FOLDVIEWMATMULPASS
#define GEN_PASS_DEF_IMPORTPASS
#define GEN_PASS_DEF_NORMALIZEPASS
#define GEN_PASS_DEF_PERTURBPASS
#define GEN_PASS_REGISTRATION
#include "transforms/Passes.h.inc"

namespace {

struct ImportPass : impl::ImportPassBase<ImportPass> {
  void runOnOperation() override {
    if (failed(importModule(getOperation())))
      signalPassFailure();
  }
};

struct AnnotatePass : impl::AnnotatePassBase<AnnotatePass> {
  using Base::Base;
  void runOnOperation() override {
    if (failed(annotate(getOperation(), {{entries.begin(), entries.end()},
                                         mesh,
                                         {arguments.begin(), arguments.end()},
                                         {results.begin(), results.end()}})))
      signalPassFailure();
  }
};

struct DecomposeMatmulPass : impl::DecomposeMatmulPassBase<DecomposeMatmulPass> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add(decomposeMatmul);
    walkAndApplyPatterns(getOperation(), std::move(patterns));
  }
};

/// An analysis that is there for as long as the module is as `--strew-normalize` left it.
struct IsNormal {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(IsNormal)
  explicit IsNormal(Operation *) {}
};

struct NormalizePass : impl::NormalizePassBase<NormalizePass> {
  void runOnOperation() override {
    if (failed(normalize(getOperation())))
      signalPassFailure();
    getAnalysis<IsNormal>();
    markAnalysesPreserved<IsNormal>();
  }
};

struct FoldViewMatmulPass : impl::FoldViewMatmulPassBase<FoldViewMatmulPass> {
  void runOnOperation() override {
    if (!getCachedAnalysis<IsNormal>() && failed(normalize(getOperation())))
      return signalPassFailure();
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      if (isToBePartitioned(function))
        foldViewMatmul(function);
  }
};

struct CheckBoundsPass : impl::CheckBoundsPassBase<CheckBoundsPass> {
  void runOnOperation() override {
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      if (isToBePartitioned(function))
        checkBounds(function);
  }
};

struct PerturbPass : impl::PerturbPassBase<PerturbPass> {
  using Base::Base;
  void runOnOperation() override { perturb(getOperation(), allowsTf32); }
};

} // namespace

void addNormalizingPasses(OpPassManager &manager, const SpmdOptions &options) {
  manager.addPass(createNormalizePass());
  if (options.foldViewMatmul)
    manager.addPass(createFoldViewMatmulPass());
  // Equal ops become one, so that their users can share a redistribution.
  manager.addPass(createCSEPass());
  manager.addPass(createCheckBoundsPass());
  if (!options.pipeline.empty() || options.microbatches != 0)
    manager.addPass(createMicrobatchPass(
        {options.pipeline, options.microbatches, options.order, options.interleave}));
}

void buildSpmdPipeline(OpPassManager &manager, const SpmdOptions &options) {
  addNormalizingPasses(manager, options);
  addPlanningPass(manager, options);
  if (options.partitions)
    addLocalPasses(manager, options);
}

void registerSourceDialects(DialectRegistry &registry) {
  registry
      .insert<StrewDialect, affine::AffineDialect, arith::ArithDialect, cf::ControlFlowDialect,
              complex::ComplexDialect, func::FuncDialect, linalg::LinalgDialect, math::MathDialect,
              ml_program::MLProgramDialect, scf::SCFDialect, tensor::TensorDialect>();
  tensor::registerInferTypeOpInterfaceExternalModels(registry);
}

void registerTransformPasses() {
  registerStrewPasses();
  static const PassPipelineRegistration<SpmdPipelineOptions> kSpmd(
      "strew-spmd", "Folds views into products, chooses strategies and makes the local program",
      [](OpPassManager &manager, const SpmdPipelineOptions &options) {
        buildSpmdPipeline(manager, options.start(manager));
      });
}

SpmdOptions SpmdPipelineOptions::start(OpPassManager &manager) const {
  if (!entries.empty() || !mesh.empty() || !arguments.empty() || !results.empty())
    manager.addPass(createAnnotatePass({{entries.begin(), entries.end()},
                                        mesh,
                                        {arguments.begin(), arguments.end()},
                                        {results.begin(), results.end()}}));
  return {hardware,
          widenReductions,
          !noFoldViewMatmul,
          solves,
          memoryLimit,
          noImplicitCollectives,
          explains,
          /*partitions=*/true,
          /*replicates=*/false,
          explainsChoices,
          /*reportedSizes=*/{},
          !noSchedule,
          recompute,
          /*countsBackEnd=*/true,
          pipeline,
          microbatches,
          order,
          interleave};
}

} // namespace mlir::strew
