#include "transforms/Passes.h"

#include "dialect/Dialect.h"
#include "transforms/Annotate.h"
#include "transforms/Shard.h"
#include "transforms/normalize/Normalize.h"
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

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace mlir::strew {

#define GEN_PASS_DEF_ANNOTATEPASS
#define GEN_PASS_DEF_AUTOSHARDPASS
#define GEN_PASS_DEF_DECOMPOSEMATMULPASS
#define GEN_PASS_DEF_FOLDVIEWMATMULPASS
#define GEN_PASS_DEF_NORMALIZEPASS
#define GEN_PASS_DEF_PARTITIONPASS
#define GEN_PASS_DEF_PROPAGATEPASS
#define GEN_PASS_REGISTRATION
#include "transforms/Passes.h.inc"

namespace {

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
    IRRewriter rewriter(&getContext());
    getOperation().walk([&](MatmulOp op) { decomposeMatmul(rewriter, op); });
  }
};

struct NormalizePass : impl::NormalizePassBase<NormalizePass> {
  void runOnOperation() override {
    if (failed(normalize(getOperation())))
      signalPassFailure();
  }
};

struct FoldViewMatmulPass : impl::FoldViewMatmulPassBase<FoldViewMatmulPass> {
  void runOnOperation() override {
    if (failed(normalize(getOperation())))
      return signalPassFailure();
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      if (isToBePartitioned(function))
        foldViewMatmul(function);
  }
};

/// The passes that choose strategies share their options, and differ in `adjust`.
template <typename Generated>
struct PlanningPass : Generated {
  using Generated::Generated;

  virtual void adjust(SpmdOptions &options) = 0;

  void runOnOperation() override {
    SpmdOptions options;
    options.hardware = this->hardware;
    options.widenReductions = this->widenReductions;
    options.noImplicitCollectives = this->noImplicitCollectives;
    options.explains = this->explains;
    adjust(options);
    if (failed(shard(this->getOperation(), options)))
      this->signalPassFailure();
  }
};

struct PropagatePass : PlanningPass<impl::PropagatePassBase<PropagatePass>> {
  using PlanningPass::PlanningPass;
  void adjust(SpmdOptions &options) override { options.partitions = false; }
};

struct AutoShardPass : PlanningPass<impl::AutoShardPassBase<AutoShardPass>> {
  using PlanningPass::PlanningPass;
  void adjust(SpmdOptions &options) override {
    options.partitions = false;
    options.solves = true;
    options.memoryLimit = memoryLimit;
  }
};

/// In a pipeline it does the choosing too, since causes need to know which placements were given.
struct PartitionPass : PlanningPass<impl::PartitionPassBase<PartitionPass>> {
  using PlanningPass::PlanningPass;
  void adjust(SpmdOptions &options) override { options = ofPipeline.value_or(options); }

  std::optional<SpmdOptions> ofPipeline;
};

} // namespace

void buildSpmdPipeline(OpPassManager &manager, const SpmdOptions &options) {
  manager.addPass(options.foldViewMatmul ? createFoldViewMatmulPass() : createNormalizePass());
  // Equal ops become one, so that their users can share a redistribution.
  manager.addPass(createCSEPass());
  auto partition = std::make_unique<PartitionPass>();
  partition->ofPipeline = options;
  manager.addPass(std::move(partition));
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
      [](OpPassManager &manager, const SpmdPipelineOptions &options) { options.build(manager); });
}

void SpmdPipelineOptions::build(OpPassManager &manager, HeldBytes heldBytes) const {
  if (!entries.empty() || !mesh.empty() || !arguments.empty() || !results.empty())
    manager.addPass(createAnnotatePass({{entries.begin(), entries.end()},
                                        mesh,
                                        {arguments.begin(), arguments.end()},
                                        {results.begin(), results.end()}}));
  buildSpmdPipeline(manager, {hardware, widenReductions, !noFoldViewMatmul, solves, memoryLimit,
                              noImplicitCollectives, explains, /*partitions=*/true,
                              /*reports=*/nullptr, heldBytes});
}

} // namespace mlir::strew
