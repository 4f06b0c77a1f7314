#include "conversion/fuse/Prepare.h"

#include "conversion/fuse/RareOps.h"
#include "conversion/fuse/Scatter.h"
#include "conversion/fuse/Structure.h"
#include "conversion/ir/Strides.h"
#include "dialect/Elements.h"
#include "dialect/LocalProgram.h"
#include "dialect/analysis/Constants.h"
#include "dialect/analysis/Counters.h"
#include "dialect/analysis/Products.h"

#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Affine/Transforms/Transforms.h"
#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::strew {

using linalg::GenericOp;

namespace {

/// Visits the ops that exist now, with the rewriter before each.
template <typename Op>
void forEach(func::FuncOp function, IRRewriter &rewriter, function_ref<void(Op)> visit) {
  SmallVector<Op> ops;
  function.walk([&](Op op) { ops.push_back(op); });
  for (Op op : ops) {
    rewriter.setInsertionPoint(op);
    visit(op);
  }
}

/// Static counts are summed for each block.
class FlopCounter {
public:
  explicit FlopCounter(IRRewriter &rewriter) : rewriter(rewriter) {}

  void count(linalg::LinalgOp op) {
    rewriter.setInsertionPoint(op);
    Indices factors = {rewriter.getIndexAttr(2)};
    for (const Range &range : op.createLoopRanges(rewriter, op.getLoc()))
      factors.push_back(range.size);
    OpFoldResult flops = host::productOf(rewriter, op.getLoc(), factors);
    if (std::optional<int64_t> known = getConstantIntValue(flops))
      totals[op->getBlock()] += *known;
    else
      emit(op.getLoc(), flops);
  }

  void finish() {
    for (auto [block, total] : totals) {
      rewriter.setInsertionPointToStart(block);
      emit(block->getParentOp()->getLoc(), rewriter.getIndexAttr(total));
    }
  }

private:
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

void expandFromElements(IRRewriter &rewriter, tensor::FromElementsOp op) {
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

void expandPad(IRRewriter &rewriter, tensor::PadOp op) {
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
}

void expandConcat(IRRewriter &rewriter, tensor::ConcatOp op) {
  Location location = op.getLoc();
  Indices sizes = tensor::getMixedSizes(rewriter, location, op.getInputs().front());
  Indices starts;
  OpFoldResult &length = sizes[op.getDim()] = rewriter.getIndexAttr(0);
  for (Value input : op.getInputs()) {
    starts.push_back(length);
    length = host::add(rewriter, location, length,
                       tensor::getMixedSize(rewriter, location, input, op.getDim()));
  }
  Value whole = rewriter.create<tensor::EmptyOp>(location, sizes, op.getType().getElementType());
  for (auto [input, start] : llvm::zip_equal(op.getInputs(), starts)) {
    Indices offsets(sizes.size(), rewriter.getIndexAttr(0));
    offsets[op.getDim()] = start;
    whole = insertAt(rewriter, location, input, whole, offsets);
  }
  rewriter.replaceOp(op, castTensor(rewriter, location, whole, op.getType()));
}

void generalize(IRRewriter &rewriter, linalg::LinalgOp op) {
  auto generic = rewriter.create<GenericOp>(op.getLoc(), op->getResultTypes(), op.getDpsInputs(),
                                            op.getDpsInits(), op.getIndexingMapsArray(),
                                            op.getIteratorTypesArray());
  generic.getRegion().takeBody(op->getRegion(0));
  // A linalg.map has no argument for its output.
  if (generic.getBody()->getNumArguments() < generic->getNumOperands())
    generic.getBody()->addArgument(getElementTypeOrSelf(generic.getResult(0)), op.getLoc());
  rewriter.replaceOp(op, generic);
}

/// Strides cannot express a map that divides, so the body fetches such an input itself.
void gatherNonlinearInputs(IRRewriter &rewriter, GenericOp op) {
  for (OpOperand *input : op.getDpsInputOperands()) {
    AffineMap map = op.getMatchingIndexingMap(input);
    if (isLinear(map))
      continue;
    rewriter.setInsertionPointToStart(op.getBody());
    SmallVector<Value> loops;
    for (unsigned loop : llvm::seq(op.getNumLoops()))
      loops.push_back(rewriter.create<linalg::IndexOp>(op.getLoc(), loop));
    SmallVector<Value> indices = *affine::expandAffineMap(rewriter, op.getLoc(), map, loops);
    rewriter.replaceAllUsesWith(
        op.getMatchingBlockArgument(input),
        rewriter.create<tensor::ExtractOp>(op.getLoc(), input->get(), indices));
  }
}

/// Sums of f16 and bf16 that BLAS does not take are kept in f32 too.
void widenSum(IRRewriter &rewriter, GenericOp op) {
  Type narrow = getElementTypeOrSelf(op->getResultTypes().front()), wide = rewriter.getF32Type();
  Value accumulator = op.getRegionOutputArgs().front();
  auto sum = op.getBody()->getTerminator()->getOperand(0).getDefiningOp<arith::AddFOp>();
  if (op.getNumResults() != 1 || !isa<Float16Type, BFloat16Type>(narrow) || !sum ||
      !accumulator.hasOneUse() || *accumulator.user_begin() != sum || !sum->hasOneUse())
    return;
  Location location = op.getLoc();
  bool multiplies = isProduct(op);
  op.getOutputsMutable().assign(convertFloats(rewriter, location, op.getOutputs()[0], wide));

  rewriter.setInsertionPoint(sum);
  auto extend = [&](Value value) { return widen(rewriter, location, value, wide); };
  Value term = sum->getOperand(sum.getLhs() == accumulator);
  if (auto product = term.getDefiningOp<arith::MulFOp>(); product && multiplies) {
    Value lhs = extend(product.getLhs());
    term = rewriter.create<arith::MulFOp>(location, lhs, extend(product.getRhs()));
  }
  accumulator.setType(wide);
  rewriter.replaceOpWithNewOp<arith::AddFOp>(sum, accumulator, extend(term));

  Value result = op.getResult(0);
  auto uses = llvm::to_vector(llvm::make_pointer_range(result.getUses()));
  result.setType(op.getOutputs()[0].getType());
  rewriter.setInsertionPointAfter(op);
  Value rounded = convertFloats(rewriter, location, result, narrow);
  for (OpOperand *use : uses)
    use->set(rounded);
}

/// An element that only kernels need is read by them, so that a GPU need not send it to the host.
void sinkExtract(IRRewriter &rewriter, tensor::ExtractOp op) {
  auto isInKernel = [](Operation *user) { return user->getParentOfType<GenericOp>(); };
  if (isInKernel(op) || !llvm::all_of(op->getUsers(), isInKernel))
    return;
  for (OpOperand &use : llvm::make_early_inc_range(op->getUses())) {
    rewriter.setInsertionPoint(use.getOwner());
    use.set(rewriter.clone(*op)->getResult(0));
  }
  rewriter.eraseOp(op);
}

/// What is the same in every iteration and needs the host is computed before the kernel.
void hoistFromBody(Operation *op) {
  auto generic = op->getParentOfType<GenericOp>();
  if (!generic)
    return;
  for (Value operand : op->getOperands()) {
    if (!generic.getRegion().isAncestor(operand.getParentRegion()))
      continue;
    if (!matchPattern(operand, m_Constant()))
      return;
    operand.getDefiningOp()->moveBefore(generic);
  }
  op->moveBefore(generic);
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

void lowerAffine(func::FuncOp function) {
  RewritePatternSet patterns(function.getContext());
  affine::populateAffineExpandIndexOpsPatterns(patterns);
  populateAffineToStdConversionPatterns(patterns);
  walkAndApplyPatterns(function, std::move(patterns));
}

void lowerToGenerics(func::FuncOp function, IRRewriter &rewriter) {
  FlopCounter flops(rewriter);
  forEach<Operation *>(function, rewriter, [&](Operation *op) {
    bool counts = isProduct(op);
    if (auto einsum = dyn_cast<EinsumOp>(op))
      op = lowerEinsum(rewriter, einsum);
    if (counts)
      flops.count(cast<linalg::LinalgOp>(op));
  });
  flops.finish();

  forEach<Operation *>(function, rewriter, [&](Operation *op) {
    TypeSwitch<Operation *>(op)
        .Case([&](LocalSliceOp slice) {
          if (!getShardedConstant(slice))
            expandLocalSlice(rewriter, slice);
        })
        .Case([&](tensor::PadOp pad) { expandPad(rewriter, pad); })
        .Case([&](tensor::ConcatOp concat) { expandConcat(rewriter, concat); })
        .Case([&](tensor::FromElementsOp elements) { expandFromElements(rewriter, elements); })
        .Case([&](tensor::InsertOp insert) {
          rewriter.replaceOp(op, insertElement(rewriter, op->getLoc(), insert.getScalar(),
                                               insert.getDest(),
                                               getAsOpFoldResult(insert.getIndices())));
        });
  });
  forEach<linalg::LinalgOp>(function, rewriter, [&](linalg::LinalgOp op) {
    if (!isa<GenericOp>(*op))
      generalize(rewriter, op);
  });
}

} // namespace

LogicalResult prepareForHost(func::FuncOp function, const HostOptions &options) {
  IRRewriter rewriter(function.getContext());
  expandRareOps(function);
  function.walk(widenCounter);
  dropInvariantLoopValues(function);
  lowerToGenerics(function, rewriter);
  forEach<GenericOp>(function, rewriter, [&](GenericOp op) {
    options.keepsScatters ? markScatter(op) : expandScatter(rewriter, op);
  });

  LogicalResult result = success();
  forEach<GenericOp>(function, rewriter, [&](GenericOp op) {
    if (op.getNumResults() > 1)
      op = linalg::deduplicateOperandsAndRemoveDeadResults(rewriter, op, /*removeOutputs=*/true)
               .value_or(op);
    if (op.getNumResults() == 0)
      return;
    for (OpOperand &init : op.getDpsInitsMutable())
      if (!isLinear(op.getMatchingIndexingMap(&init)))
        result = op.emitOpError("cannot be compiled: the map of an output divides");
    rewriter.setInsertionPoint(op);
    if (!isPointwise(op) && !isBlasProduct(op, options))
      widenSum(rewriter, op);
    gatherNonlinearInputs(rewriter, op);
  });
  forEach<tensor::ExtractOp>(function, rewriter,
                             [&](tensor::ExtractOp op) { sinkExtract(rewriter, op); });
  forEach<Operation *>(function, rewriter, [](Operation *op) {
    if (isa<tensor::DimOp, AxisIndexOp>(op) ||
        (isa<arith::ConstantOp>(op) && isa<TensorType>(op->getResult(0).getType())))
      hoistFromBody(op);
  });
  lowerAffine(function);
  return result;
}

} // namespace mlir::strew
