#include "conversion/fuse/CheckedIndices.h"
#include "conversion/fuse/JoinByLookup.h"
#include "conversion/fuse/MergeProducts.h"
#include "conversion/fuse/OrderedOps.h"
#include "conversion/fuse/Passes.h"
#include "conversion/fuse/RareOps.h"
#include "conversion/fuse/TileAttention.h"
#include "conversion/ir/Strides.h"
#include "conversion/routines/Routines.h"
#include "dialect/Elements.h"
#include "dialect/LocalProgram.h"
#include "dialect/analysis/Constants.h"
#include "dialect/analysis/Counters.h"
#include "dialect/analysis/Products.h"
#include "dialect/reference/GroupedProduct.h"
#include "dialect/reference/Random.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Tensor/Transforms/Transforms.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"
#include "llvm/ADT/MapVector.h"

namespace mlir::strew {

using linalg::GenericOp;

namespace {

/// Static counts are summed for each block.
class FlopCounter {
public:
  explicit FlopCounter(IRRewriter &rewriter) : rewriter(rewriter) {}

  void count(linalg::LinalgOp op) {
    rewriter.setInsertionPoint(op);
    Indices factors = {rewriter.getIndexAttr(2)};
    for (const Range &range : op.createLoopRanges(rewriter, op.getLoc()))
      factors.push_back(range.size);
    add(op, factors);
  }

  void count(AnyAttentionOp op) {
    rewriter.setInsertionPoint(op);
    auto features = [&](Value tensor) {
      return tensor::getMixedSize(rewriter, op.getLoc(), tensor, op.getBatchRank() + 1);
    };
    Indices factors = op.createLoopSizes(rewriter);
    // As for written-out attention: the scores that the gradient computes again do not count.
    factors.push_back(rewriter.getIndexAttr(op.isGradient() ? 4 : 2));
    OpFoldResult ofKeys = features(op.getKey());
    factors.push_back(host::add(rewriter, op.getLoc(), ofKeys, features(op.getValue())));
    add(op, factors);
  }

  void finish() {
    for (auto [block, total] : totals) {
      rewriter.setInsertionPointToStart(block);
      emit(block->getParentOp()->getLoc(), rewriter.getIndexAttr(total));
    }
  }

private:
  void add(Operation *op, ArrayRef<OpFoldResult> factors) {
    OpFoldResult flops = host::productOf(rewriter, op->getLoc(), factors);
    if (std::optional<int64_t> known = getConstantIntValue(flops))
      totals[op->getBlock()] += *known;
    else
      emit(op->getLoc(), flops);
  }

  void emit(Location location, OpFoldResult flops) {
    rewriter.create<host::CountFlopsOp>(location, host::toValue(rewriter, location, flops));
  }

  IRRewriter &rewriter;
  llvm::MapVector<Block *, int64_t> totals;
};

Value insertAt(OpBuilder &builder, Location location, Value part, Value whole,
               ArrayRef<OpFoldResult> offsets) {
  return builder.create<tensor::InsertSliceOp>(location, part, whole, offsets,
                                               tensor::getMixedSizes(builder, location, part),
                                               Indices(offsets.size(), builder.getIndexAttr(1)));
}

Value insertElement(OpBuilder &builder, Location location, Value scalar, Value whole,
                    ArrayRef<OpFoldResult> indices) {
  Value one = generate(builder, location, Indices(indices.size(), builder.getIndexAttr(1)),
                       scalar.getType(), {}, [&](ValueRange, ValueRange) { return scalar; });
  return insertAt(builder, location, one, whole, indices);
}

LogicalResult expandInsert(tensor::InsertOp op, PatternRewriter &rewriter) {
  rewriter.replaceOp(op, insertElement(rewriter, op.getLoc(), op.getScalar(), op.getDest(),
                                       getAsOpFoldResult(op.getIndices())));
  return success();
}

LogicalResult expandSlice(LocalSliceOp op, PatternRewriter &rewriter) {
  if (getShardedConstant(op))
    return failure();
  expandLocalSlice(rewriter, op);
  return success();
}

LogicalResult expandFromElements(tensor::FromElementsOp op, PatternRewriter &rewriter) {
  ArrayRef<int64_t> shape = op.getType().getShape();
  Value whole = rewriter.create<tensor::EmptyOp>(op.getLoc(), op.getType(), ValueRange());
  for (auto [number, element] : llvm::enumerate(op.getElements())) {
    Indices indices(shape.size());
    int64_t rest = number;
    for (size_t dim = shape.size(); dim-- > 0; rest /= shape[dim])
      indices[dim] = rewriter.getIndexAttr(rest % shape[dim]);
    whole = insertElement(rewriter, op.getLoc(), element, whole, indices);
  }
  rewriter.replaceOp(op, whole);
  return success();
}

/// Where the source will go, the body must not run: it may read out of bounds there.
Value paddingAt(OpBuilder &builder, tensor::PadOp op, ArrayRef<OpFoldResult> inner,
                ValueRange indices) {
  auto runBody = [&] {
    IRMapping mapping;
    mapping.map(op.getBody()->getArguments(), indices);
    for (Operation &step : op.getBody()->without_terminator())
      builder.clone(step, mapping);
    return mapping.lookupOrDefault(op.getBody()->back().getOperand(0));
  };
  if (op.getConstantPaddingValue())
    return runBody();
  Location location = op.getLoc();
  Value isBorder = builder.create<arith::ConstantIntOp>(location, builder.getI1Type(), 0);
  for (auto [index, low, size] : llvm::zip_equal(indices, op.getMixedLowPad(), inner)) {
    Value within =
        builder.create<arith::SubIOp>(location, index, host::toValue(builder, location, low));
    Value isOutside = builder.create<arith::CmpIOp>(location, arith::CmpIPredicate::uge, within,
                                                    host::toValue(builder, location, size));
    isBorder = builder.createOrFold<arith::OrIOp>(location, isOutside, isBorder);
  }
  Type element = op.getType().getElementType();
  auto branch = builder.create<scf::IfOp>(location, element, isBorder, /*addThenBlock=*/true,
                                          /*addElseBlock=*/true);
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToEnd(branch.thenBlock());
  builder.create<scf::YieldOp>(location, runBody());
  builder.setInsertionPointToEnd(branch.elseBlock());
  builder.create<scf::YieldOp>(location, createIdentity(builder, location, element, Combiner::Sum));
  return branch.getResult(0);
}

LogicalResult expandPad(tensor::PadOp op, PatternRewriter &rewriter) {
  Location location = op.getLoc();
  const Indices inner = tensor::getMixedSizes(rewriter, location, op.getSource());
  Indices sizes = inner;
  for (auto [size, low, high] : llvm::zip(sizes, op.getMixedLowPad(), op.getMixedHighPad()))
    size = host::add(rewriter, location, size, host::add(rewriter, location, low, high));
  Value border = generate(
      rewriter, location, sizes, op.getType().getElementType(), {},
      [&](ValueRange, ValueRange indices) { return paddingAt(rewriter, op, inner, indices); });
  Value padded = insertAt(rewriter, location, op.getSource(), border, op.getMixedLowPad());
  rewriter.replaceOp(op, castTensor(rewriter, location, padded, op.getType()));
  return success();
}

// Upstream's verifiers want even an empty slice to start within its tensor.
LogicalResult dropEmptyUpdate(tensor::InsertSliceOp op, PatternRewriter &rewriter) {
  if (!llvm::is_contained(op.getStaticSizes(), 0))
    return failure();
  rewriter.replaceOp(op, op.getDest());
  return success();
}

LogicalResult dropEmptySlice(tensor::ExtractSliceOp op, PatternRewriter &rewriter) {
  if (!llvm::is_contained(op.getStaticSizes(), 0))
    return failure();
  rewriter.replaceOpWithNewOp<tensor::EmptyOp>(op, op.getType(), op.getSizes());
  return success();
}

/// Replaces a scan, a sort or a top-k by what `Expand` builds.
template <typename Op, auto Expand>
LogicalResult expandOrdered(Op op, PatternRewriter &rewriter) {
  auto type = cast<RankedTensorType>(op->getResult(0).getType());
  SmallVector<Value> results;
  if (llvm::is_contained(type.getShape(), 0)) {
    Indices sizes = tensor::getMixedSizes(rewriter, op.getLoc(), op->getOperand(0));
    if (!type.isDynamicDim(op.getDim()))
      sizes[op.getDim()] = rewriter.getIndexAttr(type.getDimSize(op.getDim()));
    for (Value result : op->getResults())
      results.push_back(
          rewriter.create<tensor::EmptyOp>(op.getLoc(), sizes, getElementTypeOrSelf(result)));
  } else {
    results = Expand(rewriter, op);
  }
  rewriter.replaceOp(op, results);
  return success();
}

template <typename Grouped>
LogicalResult expandGrouped(Grouped op, PatternRewriter &rewriter) {
  rewriter.replaceOp(op, writeOutGroupedProduct(rewriter, op));
  return success();
}

LogicalResult expandRandom(RandomOp op, PatternRewriter &rewriter) {
  rewriter.replaceOp(op, writeOutRandom(rewriter, op));
  return success();
}

void expandOwnOps(func::FuncOp function, const HostOptions &options) {
  function.walk([&](Operation *op) {
    OpBuilder builder(op);
    if (isa<GroupedMatmulOp, GroupedMatmulGradOp>(op) && op->getNumOperands() == 3)
      op->insertOperands(3, createRunStarts(builder, op));
    if (auto grouped = dyn_cast<GroupedMatmulOp>(op); grouped && options.offersRoutines)
      offerGroupedProduct(grouped);
  });
  RewritePatternSet patterns(function.getContext());
  patterns.add(expandGrouped<GroupedMatmulOp>).add(expandGrouped<GroupedMatmulGradOp>);
  patterns.add(expandRandom);
  patterns.add(expandOrdered<ScanOp, expandScan>);
  patterns.add(expandOrdered<SortOp, expandSort>);
  patterns.add(expandOrdered<TopKOp, expandTopK>);
  walkAndApplyPatterns(function, std::move(patterns));
}

/// Libraries multiply 16-bit floats, which hold every 8-bit one. So a product of 8-bit floats
/// becomes one of wider copies, whose sum is rounded once.
Operation *widenFloat8Product(IRRewriter &rewriter, linalg::LinalgOp op) {
  SmallVector<Value> factors = op.getDpsInputs();
  auto isNarrow = [](Value value) { return isFloat8(getElementTypeOrSelf(value)); };
  if (llvm::none_of(factors, isNarrow) ||
      !llvm::all_of(op->getOperandTypes(), llvm::IsaPred<RankedTensorType>) ||
      !llvm::all_of(op.getBlock()->without_terminator(), [](Operation &step) {
        return isa<arith::ExtFOp, arith::MulFOp, arith::AddFOp>(step);
      }))
    return op;
  Location location = op.getLoc();
  Type result = getElementTypeOrSelf(op->getResult(0));
  Type total = isFloat8(result) ? rewriter.getF32Type() : result;
  Type factor = total.isF32() ? rewriter.getBF16Type() : total;
  if (const Value *other = llvm::find_if_not(factors, isNarrow); other != factors.end())
    factor = getElementTypeOrSelf(*other);

  rewriter.setInsertionPoint(op);
  for (Value &each : factors)
    each = convertFloats(rewriter, location, each, factor);
  Value init = convertFloats(rewriter, location, op.getDpsInits().front(), total);
  auto product = rewriter.create<GenericOp>(
      location, init.getType(), factors, init, op.getIndexingMapsArray(),
      op.getIteratorTypesArray(), [&](OpBuilder &builder, Location, ValueRange elements) {
        Value lhs = widen(builder, location, elements[0], total);
        Value term = builder.create<arith::MulFOp>(location, lhs,
                                                   widen(builder, location, elements[1], total));
        builder.create<linalg::YieldOp>(
            location, combine(builder, location, Combiner::Sum, elements[2], term));
      });
  Value rounded = convertFloats(rewriter, location, product.getResult(0), result);
  rewriter.replaceOp(op, castTensor(rewriter, location, rounded, op->getResult(0).getType()));
  return product;
}

void generalizeNamedOp(IRRewriter &rewriter, linalg::LinalgOp op) {
  rewriter.setInsertionPoint(op);
  auto generic = rewriter.create<GenericOp>(op.getLoc(), op->getResultTypes(), op.getDpsInputs(),
                                            op.getDpsInits(), op.getIndexingMapsArray(),
                                            op.getIteratorTypesArray());
  generic.getRegion().takeBody(op->getRegion(0));
  // A linalg.map has no argument for its output.
  if (generic.getBody()->getNumArguments() < generic->getNumOperands())
    generic.getBody()->addArgument(getElementTypeOrSelf(generic.getResult(0)), op.getLoc());
  rewriter.replaceOp(op, generic);
}

/// A tensor that a loop only passes on would otherwise be copied to a buffer of the loop's own.
void dropInvariantLoopValues(func::FuncOp function) {
  SmallVector<Operation *> loops;
  function.walk([&](Operation *op) {
    if (isa<scf::ForOp, scf::WhileOp>(op))
      loops.push_back(op);
  });
  if (loops.empty())
    return;
  RewritePatternSet patterns(function.getContext());
  scf::ForOp::getCanonicalizationPatterns(patterns, function.getContext());
  scf::WhileOp::getCanonicalizationPatterns(patterns, function.getContext());
  GreedyRewriteConfig config;
  config.setStrictness(GreedyRewriteStrictness::ExistingAndNewOps).enableFolding(false);
  (void)applyOpPatternsGreedily(loops, std::move(patterns), config);
}

/// Leaves collectives where they start, and says for how long they may run.
void inlineStarts(func::FuncOp function) {
  DenseMap<Block *, int64_t> inFlight;
  function.walk([&](Operation *op) {
    if (isa<StartOp, WaitOp>(op))
      OpBuilder(op).create<host::InFlightOp>(
          op->getLoc(), inFlight[op->getBlock()] +=
                        (isa<StartOp>(op) ? 1 : -1) * static_cast<int64_t>(op->getNumResults()));
  });
  function.walk(inlineStart);
}

} // namespace

void generalize(func::FuncOp function, const HostOptions &options) {
  inlineStarts(function);
  mergeProducts(function, options);
  expandRareOps(function);
  expandOwnOps(function, options);
  function.walk(widenCounter);
  dropInvariantLoopValues(function);

  IRRewriter rewriter(function.getContext());
  FlopCounter flops(rewriter);
  SmallVector<linalg::LinalgOp> products;
  SmallVector<AnyAttentionOp> attentions;
  function.walk([&](Operation *op) {
    bool counts = isProduct(op);
    if (auto einsum = dyn_cast<EinsumOp>(op))
      op = lowerEinsum(rewriter, einsum);
    if (counts)
      flops.count(products.emplace_back(cast<linalg::LinalgOp>(op)));
    else if (auto attention = dyn_cast<AnyAttentionOp>(op))
      flops.count(attentions.emplace_back(attention));
  });
  for (linalg::LinalgOp product : products)
    if (failed(callConvolution(product, options.offersRoutines)) && options.offersRoutines)
      offerScaledProduct(product);
  if (options.offersRoutines)
    offerAttentions(attentions);

  function.walk([&](linalg::LinalgOp op) {
    if (!isProduct(op))
      return;
    // As in BLAS, products of 16-bit floats are not rounded before they are added.
    widenFloat8Product(rewriter, op)->walk([](arith::MulFOp product) {
      if (product.getType().isFloat(16))
        product.setFastmath(product.getFastmath() | arith::FastMathFlags::contract);
    });
  });
  function.walk([&](AnyAttentionOp op) { writeOutAttentionInTiles(rewriter, op); });
  function.walk([&](EinsumOp op) { lowerEinsum(rewriter, op); });
  flops.finish();

  RewritePatternSet patterns(function.getContext());
  patterns.add(expandInsert).add(expandSlice).add(expandFromElements).add(expandPad);
  if (options.prefersFewLaunches)
    patterns.add(joinByLookup, /*benefit=*/2);
  tensor::populateDecomposeTensorConcatPatterns(patterns);
  walkAndApplyPatterns(function, std::move(patterns));
  RewritePatternSet empty(function.getContext());
  walkAndApplyPatterns(function, std::move(empty.add(dropEmptyUpdate).add(dropEmptySlice)));
  function.walk([&](linalg::LinalgOp op) {
    if (!isa<GenericOp>(*op))
      generalizeNamedOp(rewriter, op);
  });
  lowerCheckedIndices(function);
}

} // namespace mlir::strew
