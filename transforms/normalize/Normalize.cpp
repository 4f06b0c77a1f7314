#include "transforms/normalize/Normalize.h"

#include "dialect/Limits.h"
#include "dialect/LocalProgram.h"
#include "dialect/Pipeline.h"
#include "dialect/analysis/Counters.h"
#include "dialect/reference/GroupedProduct.h"
#include "dialect/reference/Random.h"
#include "dialect/reference/Scatter.h"
#include "dialect/rules/ArgReduction.h"
#include "dialect/rules/Body.h"
#include "dialect/rules/Tensors.h"
#include "support/DeadOps.h"
#include "transforms/normalize/Assertions.h"
#include "transforms/normalize/Rewrites.h"
#include "transforms/normalize/Rewriting.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Iterators.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "llvm/ADT/STLExtras.h"

#include <utility>

namespace mlir::strew {

static GreedyRewriteConfig onlyGivenAndNewOps() {
  return GreedyRewriteConfig()
      .setStrictness(GreedyRewriteStrictness::ExistingAndNewOps)
      .enableFolding(false)
      .enableConstantCSE(false);
}

static LogicalResult expandEinsum(EinsumOp op, PatternRewriter &rewriter) {
  return success(op.getInputs().size() != 2 && lowerEinsum(rewriter, op));
}

static LogicalResult expandRandom(RandomOp op, PatternRewriter &rewriter) {
  rewriter.replaceOp(op, writeOutRandom(rewriter, op));
  return success();
}

static LogicalResult expandStage(EndStageOp op, PatternRewriter &rewriter) {
  auto barrier =
      rewriter.replaceOpWithNewOp<BarrierOp>(op, op.getType(), op.getInput(), /*pause=*/false);
  barrier->setAttr(kEndsStageAttr, rewriter.getUnitAttr());
  return success();
}

static LogicalResult expandOwnScatter(ScatterOp op, PatternRewriter &rewriter) {
  rewriter.replaceOp(op, writeOutScatter(rewriter, op));
  return success();
}

template <typename Grouped>
static LogicalResult addRunStarts(Grouped op, PatternRewriter &rewriter) {
  if (op.getStarts())
    return failure();
  Value starts = createRunStarts(rewriter, op);
  rewriter.modifyOpInPlace(op, [&] { op.getStartsMutable().assign(starts); });
  return success();
}

static LogicalResult foldRank(tensor::RankOp op, PatternRewriter &rewriter) {
  rewriter.replaceOpWithNewOp<arith::ConstantIndexOp>(op, typeOf(op.getTensor()).getRank());
  return success();
}

// Where these fail, the op stays and gets the warning of an op without a rule.
static LogicalResult expandPack(linalg::PackOp op, PatternRewriter &rewriter) {
  // Upstream pads with zeros even if the op asks for no padding.
  for (auto [dim, tile] : llvm::zip(op.getInnerDimsPos(), op.getMixedTiles())) {
    if (op.getPaddingValue())
      break;
    ArrayRef<int64_t> order = op.getOuterDimsPerm();
    Asserter b(op);
    Value tiles =
        b.sizeOf(op.getDest(), order.empty() ? dim : llvm::find(order, dim) - order.begin());
    b.require(
        b.compare(Asserter::Predicate::eq, b.createOrFold<arith::MulIOp>(tiles, b.index(tile)),
                  b.sizeOf(op.getSource(), dim)),
        "the sizes of linalg.pack must agree: with no padding value, the tiles fill the source");
  }
  return linalg::lowerPack(rewriter, op);
}
static LogicalResult expandUnPack(linalg::UnPackOp op, PatternRewriter &rewriter) {
  return linalg::lowerUnPack(rewriter, op);
}

/// Without its position, an arg reduction that selects its value would not be recognised.
static bool needsAllResults(linalg::LinalgOp op) {
  for (auto [result, yielded] : llvm::zip(op->getResults(), op.getBlock()->back().getOperands()))
    if (!result.use_empty() && yielded.getDefiningOp<arith::SelectOp>())
      return matchArgReduction(op).has_value();
  return false;
}

/// Upstream's patterns also merge equal inputs, which would hide that x * x is a product. So they
/// get only the ops that have something to lose.
static LogicalResult eraseDeadResults(linalg::GenericOp op, PatternRewriter &rewriter) {
  if (llvm::none_of(op->getResults(), [](Value result) { return result.use_empty(); }) ||
      op->getNumResults() < 2 || needsAllResults(op))
    return failure();
  RewritePatternSet patterns(op->getContext());
  linalg::populateEraseUnusedOperandsAndResultsPatterns(patterns);
  bool changed = false;
  auto *driver = cast<RewriterBase::Listener>(rewriter.getListener());
  (void)applyOpPatternsGreedily(op.getOperation(), std::move(patterns),
                                onlyGivenAndNewOps().setListener(driver), &changed);
  return success(changed);
}

/// Front ends reuse one destination for many ops, which must not tie their shardings together.
static LogicalResult emptyUnreadInit(linalg::LinalgOp op, OpOperand &init, RewriterBase &rewriter) {
  if (op.getNumReductionLoops() > 0 || init.get().getDefiningOp<tensor::EmptyOp>() ||
      op.payloadUsesValueFromOperand(&init) || !overwritesInit(op, init))
    return failure();
  Value empty = rewriter.create<tensor::EmptyOp>(
      op.getLoc(), tensor::getMixedSizes(rewriter, op.getLoc(), init.get()),
      getElementTypeOrSelf(init.get()));
  rewriter.modifyOpInPlace(op, [&] { init.set(empty); });
  return success();
}

namespace {

struct SimplifyInits : OpInterfaceRewritePattern<linalg::LinalgOp> {
  using OpInterfaceRewritePattern::OpInterfaceRewritePattern;
  LogicalResult matchAndRewrite(linalg::LinalgOp op, PatternRewriter &rewriter) const override {
    return success(op.hasPureTensorSemantics() &&
                   llvm::any_of(op.getDpsInitsMutable(), [&](OpOperand &init) {
                     return succeeded(emptyUnreadInit(op, init, rewriter)) ||
                            succeeded(nameExtremum(op, init, rewriter));
                   }));
  }
};

} // namespace

static void detachSharding(Operation *op, ShardingAttr sharding) {
  OpBuilder builder(op->getNextNode());
  op->removeAttr(kShardingAttr);
  auto placed = builder.create<RedistributeOp>(op->getLoc(), op->getResult(0), sharding);
  op->getResult(0).replaceAllUsesExcept(placed, placed);
}

/// Upstream's patterns take a loop for empty if the distance between its bounds overflows.
static void widenIfSpanOverflows(scf::ForOp loop) {
  APInt lower, upper;
  if (matchPattern(loop.getLowerBound(), m_ConstantInt(&lower)) &&
      matchPattern(loop.getUpperBound(), m_ConstantInt(&upper)) &&
      upper.sgt(lower) != (upper - lower).isStrictlyPositive())
    widenCounter(loop);
}

static void normalize(func::FuncOp function) {
  // An op whose strategy is on record stays as it is. The driver takes the last op first.
  SmallVector<Operation *> ops;
  function->walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
    if ((llvm::none_of(op->getResults(), isTensor) &&
         !isa<tensor::ExtractOp, tensor::RankOp>(op)) ||
        op->hasAttr(kResultShardingsAttr) ||
        llvm::any_of(op->getOperandTypes(), llvm::IsaPred<UnrankedTensorType>))
      return;
    ops.push_back(op);
    if (auto sharding = op->getAttrOfType<ShardingAttr>(kShardingAttr))
      detachSharding(op, sharding);
  });
  RewritePatternSet patterns(function.getContext());
  patterns.add(decomposeMatmul).add(expandEinsum).add(foldRank).add(expandSoftmax);
  patterns.add(expandPack)
      .add(expandUnPack)
      .add(expandRandom)
      .add(expandOwnScatter)
      .add(expandStage);
  patterns.add(addRunStarts<GroupedMatmulOp>).add(addRunStarts<GroupedMatmulGradOp>);
  patterns.add(eraseDeadResults, /*benefit=*/2).add<SimplifyInits>(function.getContext());
  populateEinsumOrderPatterns(patterns);
  populateElementwisePatterns(patterns);
  populateReshapePatterns(patterns);
  (void)applyOpPatternsGreedily(ops, std::move(patterns),
                                onlyGivenAndNewOps().setScope(&function.getBody()));
  // Later, since reshapes read their sizes from constants.
  fillUniformTensors(function);
  raiseAttention(function);
  groupAttentionHeads(function);
  foldAttentionMasks(function);
  function.walk(widenIfSpanOverflows);
  removeDeadOps(function);
  splitViews(function);
  removeDeadOps(function);
}

LogicalResult normalize(ModuleOp module) {
  if (failed(verifyLimits(module)) || failed(inlineCalls(module)))
    return failure();
  for (func::FuncOp function : module.getOps<func::FuncOp>())
    if (!function.isExternal() && !function->hasAttr(kPartitionedAttr))
      normalize(function);
  return success();
}

} // namespace mlir::strew
