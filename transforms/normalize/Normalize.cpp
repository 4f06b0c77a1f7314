#include "transforms/normalize/Normalize.h"

#include "dialect/Limits.h"
#include "dialect/LocalProgram.h"
#include "dialect/analysis/Counters.h"
#include "dialect/rules/ArgReduction.h"
#include "dialect/rules/Body.h"
#include "dialect/rules/Tensors.h"
#include "transforms/normalize/Rewrites.h"
#include "transforms/normalize/Rewriting.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/TypeSwitch.h"

#include <deque>
#include <utility>

namespace mlir::strew {

namespace {

/// Upstream's patterns take a loop for empty if the distance between its bounds overflows.
void widenIfSpanOverflows(scf::ForOp loop) {
  APInt lower, upper;
  if (matchPattern(loop.getLowerBound(), m_ConstantInt(&lower)) &&
      matchPattern(loop.getUpperBound(), m_ConstantInt(&upper)) &&
      upper.sgt(lower) != (upper - lower).isStrictlyPositive())
    widenCounter(loop);
}

/// Rewrites each op, and then each op that a rewrite made, until none changes.
class Normalizer : RewriterBase::Listener {
public:
  explicit Normalizer(MLIRContext *context) : rewriter(context, this) {}

  void run(func::FuncOp function) {
    function.walk([&](Operation *op) {
      if (op != function)
        enqueue(op);
    });
    for (; !queue.empty(); queue.pop_front())
      if (waiting.erase(queue.front()))
        rewrite(queue.front());
    // Last, since reshapes read their sizes from constants.
    function.walk([&](Operation *op) { normalizeUniform(rewriter, op); });
    function.walk(widenIfSpanOverflows);
    eraseDeadOps(function);
    splitViews(rewriter, function);
  }

private:
  void enqueue(Operation *op) {
    auto isOfInterest = [](Operation *op) {
      return llvm::any_of(op->getResults(), isTensor) || isa<tensor::ExtractOp, tensor::RankOp>(op);
    };
    if (isOfInterest(op) && waiting.insert(op).second)
      queue.push_back(op);
  }

  void notifyOperationInserted(Operation *op, OpBuilder::InsertPoint) override { enqueue(op); }
  void notifyOperationErased(Operation *op) override { waiting.erase(op); }

  void rewrite(Operation *op) {
    if (op->hasAttr(kResultShardingsAttr) ||
        llvm::any_of(op->getOperandTypes(), llvm::IsaPred<UnrankedTensorType>))
      return;
    rewriter.setInsertionPoint(op);
    if (auto sharding = op->getAttrOfType<ShardingAttr>(kShardingAttr))
      detachSharding(op, sharding);
    if (op->hasTrait<OpTrait::Elementwise>() && op->getNumRegions() == 0)
      return normalizeElementwise(rewriter, op);
    TypeSwitch<Operation *>(op)
        .Case([&](MatmulOp matmul) { decomposeMatmul(rewriter, matmul); })
        .Case<CatOp, RepeatOp, ViewOp, tensor::ConcatOp, tensor::ReshapeOp, tensor::CollapseShapeOp,
              tensor::ExpandShapeOp, tensor::SplatOp, tensor::GenerateOp, tensor::ExtractOp,
              tensor::InsertOp, linalg::MapOp, linalg::SoftmaxOp>(
            [&](auto typed) { normalizeOp(rewriter, typed); })
        .Case<EinsumOp, tensor::RankOp, linalg::PackOp, linalg::UnPackOp, linalg::LinalgOp>(
            [&](auto typed) { rewriteOp(typed); });
  }

  void detachSharding(Operation *op, ShardingAttr sharding) {
    OpBuilder::InsertionGuard guard(rewriter);
    rewriter.setInsertionPointAfter(op);
    op->removeAttr(kShardingAttr);
    auto placed = rewriter.create<RedistributeOp>(op->getLoc(), op->getResult(0), sharding);
    rewriter.replaceAllUsesExcept(op->getResult(0), placed, placed);
  }

  void rewriteOp(EinsumOp op) {
    if (op.getInputs().size() != 2 && failed(contractInPairs(op, rewriter)))
      lowerEinsum(rewriter, op);
  }

  void rewriteOp(tensor::RankOp op) {
    rewriter.replaceOpWithNewOp<arith::ConstantIndexOp>(op, typeOf(op.getTensor()).getRank());
  }

  // Where these fail, the op stays and gets the warning of an op without a rule.
  void rewriteOp(linalg::PackOp op) { (void)linalg::lowerPack(rewriter, op); }
  void rewriteOp(linalg::UnPackOp op) { (void)linalg::lowerUnPack(rewriter, op); }

  static bool selectsUsedResult(linalg::LinalgOp op) {
    for (auto [result, yielded] :
         llvm::zip(op->getResults(), op.getBlock()->getTerminator()->getOperands()))
      if (!result.use_empty() && yielded.getDefiningOp<arith::SelectOp>())
        return true;
    return false;
  }

  void rewriteOp(linalg::LinalgOp op) {
    if (!op.hasPureTensorSemantics())
      return;
    if (auto generic = dyn_cast<linalg::GenericOp>(*op);
        generic && succeeded(contractInPairs(generic, rewriter)))
      return;
    // Without its position, an arg reduction that selects its value would not be recognised.
    if (selectsUsedResult(op) && matchArgReduction(op))
      return;
    if (op->getNumResults() > 1 && isa<linalg::GenericOp>(op) &&
        llvm::any_of(op->getResults(), [](Value result) { return result.use_empty(); }) &&
        pruned.insert(op).second)
      return eraseDeadResults(op);
    if (op.getNumReductionLoops() > 0) {
      if (!matchArgReduction(op))
        nameExtrema(rewriter, op);
      return;
    }
    // Front ends reuse one destination for many ops, which must not tie their shardings together.
    for (OpOperand &init : op.getDpsInitsMutable())
      if (!init.get().getDefiningOp<tensor::EmptyOp>() && !op.payloadUsesValueFromOperand(&init) &&
          overwritesInit(op, init))
        init.set(rewriter.create<tensor::EmptyOp>(
            op.getLoc(), tensor::getMixedSizes(rewriter, op.getLoc(), init.get()),
            getElementTypeOrSelf(init.get())));
  }

  void eraseDeadResults(Operation *op) {
    RewritePatternSet patterns(op->getContext());
    linalg::populateEraseUnusedOperandsAndResultsPatterns(patterns);
    enqueue(op);
    GreedyRewriteConfig config;
    config.setListener(this)
        .setStrictness(GreedyRewriteStrictness::ExistingAndNewOps)
        .enableFolding(false);
    (void)applyOpPatternsGreedily(op, std::move(patterns), config);
  }

  IRRewriter rewriter;
  std::deque<Operation *> queue;
  DenseSet<Operation *> waiting;
  DenseSet<Operation *> pruned;
};

} // namespace

LogicalResult normalize(ModuleOp module) {
  if (failed(verifyLimits(module)) || failed(inlineCalls(module)))
    return failure();
  for (func::FuncOp function : module.getOps<func::FuncOp>())
    if (!function->hasAttr(kPartitionedAttr))
      Normalizer(module.getContext()).run(function);
  return success();
}

} // namespace mlir::strew
