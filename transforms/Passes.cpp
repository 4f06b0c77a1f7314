#include "transforms/Passes.h"

#include "dialect/Dialect.h"
#include "transforms/Annotate.h"
#include "transforms/normalize/Normalize.h"
#include "transforms/partition/Partition.h"
#include "transforms/plan/Choice.h"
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

#include <string>
#include <utility>
#include <vector>

namespace mlir::strew {

#define GEN_PASS_DEF_ANNOTATEPASS
#define GEN_PASS_DEF_DECOMPOSEMATMULPASS
#define GEN_PASS_DEF_FOLDVIEWMATMULPASS
#define GEN_PASS_DEF_NORMALIZEPASS
#define GEN_PASS_DEF_PARTITIONPASS
#define GEN_PASS_DEF_PROPAGATEPASS
#define GEN_PASS_REGISTRATION
#include "transforms/Passes.h.inc"

/// Chooses and records the strategies of each function, and partitions it if asked.
static LogicalResult shard(ModuleOp module, StringRef hardwareName, bool widenReductions,
                           bool partitions) {
  llvm::Expected<Hardware> hardware = Hardware::load(hardwareName);
  if (!hardware)
    return emitError(UnknownLoc::get(module.getContext())) << toString(hardware.takeError());
  if (failed(normalize(module)))
    return failure();
  for (func::FuncOp function : llvm::to_vector(module.getOps<func::FuncOp>())) {
    if (!isToBePartitioned(function))
      continue;
    FailureOr<Graph> built = Graph::build(function);
    if (failed(built))
      return failure();
    const Graph &graph = built.value();
    for (Operation *op : graph.opsWithoutRule)
      if (!op->hasAttr(kResultShardingsAttr))
        emitWarning(op->getLoc()) << "'" << op->getName()
                                  << "' has no sharding rule, so it runs replicated";
    CostModel model{graph.mesh, *hardware, widenReductions};
    std::vector<Strategy> strategies = chooseStrategies(graph, model);
    recordStrategies(graph, strategies);
    if (partitions)
      partition(graph, strategies, model);
  }
  return success();
}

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

struct PropagatePass : impl::PropagatePassBase<PropagatePass> {
  using Base::Base;
  void runOnOperation() override {
    if (failed(shard(getOperation(), hardware, widenReductions, /*partitions=*/false)))
      signalPassFailure();
  }
};

struct PartitionPass : impl::PartitionPassBase<PartitionPass> {
  using Base::Base;
  void runOnOperation() override {
    if (failed(shard(getOperation(), hardware, widenReductions, /*partitions=*/true)))
      signalPassFailure();
  }
};

} // namespace

void buildSpmdPipeline(OpPassManager &manager, const SpmdOptions &options) {
  manager.addPass(options.foldViewMatmul ? createFoldViewMatmulPass() : createNormalizePass());
  // Equal ops become one, so that their users can share a redistribution.
  manager.addPass(createCSEPass());
  manager.addPass(createPartitionPass({options.hardware, options.widenReductions}));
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

void SpmdPipelineOptions::build(OpPassManager &manager) const {
  if (!entries.empty() || !mesh.empty() || !arguments.empty() || !results.empty())
    manager.addPass(createAnnotatePass({{entries.begin(), entries.end()},
                                        mesh,
                                        {arguments.begin(), arguments.end()},
                                        {results.begin(), results.end()}}));
  buildSpmdPipeline(manager, {hardware, widenReductions, !noFoldViewMatmul});
}

} // namespace mlir::strew
