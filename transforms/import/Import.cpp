#include "transforms/import/Import.h"

#include "dialect/Dialect.h"
#include "transforms/import/Foreign.h"
#include "transforms/import/aten/Graph.h"

#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/AsmState.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"

#include <memory>
#include <utility>

namespace mlir::strew {

/// Since LLVM 22 the body of a `linalg.map` has an argument for its output.
static void upgradeMap(linalg::MapOp op) {
  if (op->getNumRegions() != 1 || op.getMapper().empty() || op->getNumOperands() == 0)
    return;
  Block &body = op.getMapper().front();
  if (body.getNumArguments() != op->getNumOperands())
    return;
  // One that is read becomes an input.
  if (body.getArguments().back().use_empty())
    body.eraseArgument(body.getNumArguments() - 1);
  else
    op->insertOperands(op->getNumOperands(), op->getOperands().back());
}

/// jaxlib leaves such a cast between an unsigned tensor and the signless one that linalg uses.
static void importSignCast(UnrealizedConversionCastOp op) {
  if (op->getNumOperands() != 1 || op->getNumResults() != 1 ||
      !tensor::BitcastOp::areCastCompatible(op->getOperandTypes(), op->getResultTypes()))
    return;
  IRRewriter(op).replaceOpWithNewOp<tensor::BitcastOp>(op, op.getType(0), op.getOperand(0));
}

static LogicalResult importBarrier(RewriterBase &rewriter, Operation *op) {
  if (op->getNumOperands() == 0 && op->getNumResults() == 0)
    rewriter.eraseOp(op);
  else
    rewriter.replaceOpWithNewOp<BarrierOp>(op, op->getResultTypes(), op->getOperands(),
                                           /*pause=*/false);
  return success();
}

static bool isStandIn(Operation *op) {
  StringRef dialect = op->getName().getDialectNamespace();
  return llvm::is_contained({"aten", "chlo", "sdy", "stablehlo"}, dialect) || isOfTorchMlir(op);
}

/// Names each kind of op once. One that holds another is named in its place.
static LogicalResult refuseOps(Operation *root, function_ref<bool(Operation *)> isForeign) {
  DenseSet<std::pair<OperationName, StringRef>> named;
  root->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (!isForeign(op))
      return WalkResult::advance();
    const StringRef target = getCallTarget(op);
    if (!named.insert({op->getName(), target}).second)
      return WalkResult::skip();
    InFlightDiagnostic error = emitError(op->getLoc()) << "cannot import '" << op->getName();
    if (target.empty())
      error << "': lower it to linalg, tensor, arith, math and scf first";
    else
      error << "' of @" << target << ", which only XLA can run";
    return WalkResult::skip();
  });
  return success(named.empty());
}

using Importer = LogicalResult (*)(RewriterBase &, Operation *);

static Importer findImporter(Operation *op) {
  if (const StringRef target = getCallTarget(op); !target.empty())
    return StringSwitch<Importer>(target)
        .Case("mhlo.topk", importTopK)
        .Case("ApproxTopK", importApproximateTopK)
        .Cases("lapack_spotrf_ffi", "lapack_dpotrf_ffi", importCholesky)
        .Cases("lapack_strsm_ffi", "lapack_dtrsm_ffi", importTriangularSolve)
        .Cases("lapack_sgetrf_ffi", "lapack_dgetrf_ffi", importLu)
        .Default(nullptr);
  return StringSwitch<Importer>(op->getName().getStringRef())
      .Case("stablehlo.convert", importConvert)
      .Case("stablehlo.dot_general", importDot)
      .Case("stablehlo.convolution", importConvolution)
      .Case("stablehlo.reduce", importReduce)
      .Case("stablehlo.reduce_window", importReduceWindow)
      .Case("stablehlo.select_and_scatter", importSelectAndScatter)
      .Cases("stablehlo.dynamic_slice", "stablehlo.dynamic_update_slice", importDynamicSlice)
      .Case("stablehlo.gather", importGather)
      .Case("stablehlo.scatter", importScatter)
      .Case("tm_tensor.scatter", importTorchScatter)
      .Cases("stablehlo.sort", "tm_tensor.sort", importSort)
      .Case("chlo.top_k", importTopK)
      .Case("stablehlo.fft", importFourier)
      .Case("stablehlo.cholesky", importCholesky)
      .Case("stablehlo.triangular_solve", importTriangularSolve)
      .Cases("stablehlo.all_reduce", "stablehlo.all_gather", "stablehlo.reduce_scatter",
             "stablehlo.all_to_all", importCollective)
      .Case("stablehlo.collective_permute", importPermute)
      .Case("stablehlo.partition_id", importPartitionId)
      .Case("stablehlo.while", importWhile)
      .Cases("stablehlo.case", "stablehlo.if", importCase)
      .Case("stablehlo.optimization_barrier", importBarrier)
      .Default(nullptr);
}

/// Between an op that jaxlib lowered and one that is imported, a sign comes and goes again.
static void skipSignRoundTrip(tensor::BitcastOp op) {
  auto earlier = op.getSource().getDefiningOp<tensor::BitcastOp>();
  if (earlier && earlier.getSource().getType() == op.getType())
    IRRewriter(op).replaceOp(op, earlier.getSource());
}

/// JAX writes the comparison of an approximate top-k as a function that ends like a region.
static void eraseComparators(ModuleOp module) {
  for (auto function : llvm::make_early_inc_range(module.getOps<func::FuncOp>()))
    if (function.getBody().hasOneBlock() &&
        function.front().back().getName().getStringRef() == "stablehlo.return")
      function.erase();
}

static LogicalResult importOps(ModuleOp module) {
  // These are no rewrite patterns, since an op that one fails on is an error.
  WalkResult imported = module.walk([](Operation *op) {
    Importer import = findImporter(op);
    IRRewriter rewriter(op->getContext());
    if (import)
      rewriter.setInsertionPoint(op);
    return WalkResult(import ? import(rewriter, op) : success());
  });
  if (imported.wasInterrupted())
    return failure();
  module.walk(skipSignRoundTrip);
  eraseComparators(module);
  return success(succeeded(refuseOps(module, isStandIn)) && succeeded(verify(module)));
}

LogicalResult importModule(ModuleOp module) {
  module.walk(upgradeMap);
  if (failed(verify(module)))
    return failure();
  module.walk(importSignCast);
  WalkResult isOurs = module.walk([](Operation *op) { return WalkResult(failure(isStandIn(op))); });
  const bool isForeign = module.getContext()->getLoadedDialect("sdy") || isOurs.wasInterrupted();
  if (isForeign && (failed(aten::lowerGraph(module)) || failed(importShardings(module))))
    return failure();
  if (failed(importGspmd(module)) || (isForeign && failed(importOps(module))))
    return failure();
  importDonations(module);
  return success();
}

/// Keeps the names that arguments have in the text, for flags, reports and weight files.
static void nameArguments(ModuleOp module, llvm::SourceMgr &sources) {
  const llvm::MemoryBuffer &text = *sources.getMemoryBuffer(sources.getMainFileID());
  for (func::FuncOp function : module.getOps<func::FuncOp>()) {
    if (function->getNumRegions() != 1)
      continue;
    for (BlockArgument argument : function.getArguments()) {
      auto place = dyn_cast<FileLineColLoc>(argument.getLoc());
      if (!place || place.getFilename() != text.getBufferIdentifier())
        continue;
      // Given a column, LLVM reads the line up to it, and one line may hold thousands of arguments.
      const char *line =
          sources.FindLocForLineAndColumn(sources.getMainFileID(), place.getLine(), 1).getPointer();
      StringRef name =
          StringRef(line, line ? text.getBufferEnd() - line : 0).substr(place.getColumn() - 1);
      if (!name.consume_front("%"))
        continue;
      name =
          name.take_while([](char c) { return llvm::isAlnum(c) || StringRef("_$.-").contains(c); });
      argument.setLoc(NameLoc::get(StringAttr::get(module.getContext(), name), place));
    }
  }
}

static void insertBuiltDialects(DialectRegistry &registry) {
  registry
      .insert<StrewDialect, cf::ControlFlowDialect, complex::ComplexDialect, linalg::LinalgDialect,
              math::MathDialect, scf::SCFDialect, tensor::TensorDialect>();
}

OwningOpRef<ModuleOp> parseProgram(llvm::SourceMgr &sources, MLIRContext &context) {
  DialectRegistry built;
  insertBuiltDialects(built);
  context.appendDialectRegistry(built);
  for (StringRef name : built.getDialectNames())
    context.getOrLoadDialect(name);
  // Unknown ops are let in so that the error can name them.
  bool allowsUnknown = context.allowsUnregisteredDialects();
  context.allowUnregisteredDialects();
  OwningOpRef<ModuleOp> module =
      parseSourceFile<ModuleOp>(sources, ParserConfig(&context, /*verifyAfterParse=*/false));
  auto isUnknown = [&](Operation *op) { return !allowsUnknown && !op->getDialect(); };
  if (module && failed(refuseOps(*module, isUnknown)))
    module = nullptr;
  context.allowUnregisteredDialects(allowsUnknown);
  if (module)
    nameArguments(*module, sources);
  return module;
}

OwningOpRef<ModuleOp> readProgram(llvm::SourceMgr &sources, MLIRContext &context) {
  OwningOpRef<ModuleOp> module = parseProgram(sources, context);
  return module && succeeded(importModule(*module)) ? std::move(module) : nullptr;
}

namespace {

/// It holds the passes that follow, since `--pass-pipeline` replaces whatever was added before it.
struct ImportThenRun : PassWrapper<ImportThenRun, OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ImportThenRun)

  explicit ImportThenRun(OpPassManager passes) : passes(std::move(passes)) {}

  void getDependentDialects(DialectRegistry &registry) const override {
    insertBuiltDialects(registry);
    passes.getDependentDialects(registry);
  }

  void runOnOperation() override {
    auto module = dyn_cast<ModuleOp>(getOperation());
    if (failed(module ? importModule(module) : verify(getOperation())) ||
        failed(runPipeline(passes, getOperation())))
      signalPassFailure();
  }

  OpPassManager passes;
};

} // namespace

void importFirst(MlirOptMainConfig &config, StringRef text) {
  constexpr StringRef kForeignWords[] = {"aten.",
                                         "hlo.",
                                         "sdy.",
                                         "tm_tensor.",
                                         "linalg.map",
                                         "jax.buffer_donor",
                                         "tf.aliasing_output"};
  if (llvm::none_of(kForeignWords, [&](StringRef word) { return text.contains(word); }))
    return;
  config.setPassPipelineSetupFn([given = config](PassManager &manager) {
    if (failed(given.setupPassPipeline(manager)))
      return failure();
    auto pass = std::make_unique<ImportThenRun>(manager);
    manager.clear();
    manager.addPass(std::move(pass));
    return success();
  });
  config.verifyOnParsing(false);
}

} // namespace mlir::strew
