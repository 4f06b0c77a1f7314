#include "dialect/AttentionOp.h"

#include "dialect/Elements.h"
#include "dialect/Limits.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"

#include <algorithm>
#include <cstdint>

#define GET_OP_CLASSES
#include "dialect/AttentionOp.cpp.inc"

namespace mlir::strew {

void registerAttentionOps(Dialect &dialect) {
  RegisteredOperationName::insert<AttentionOp>(dialect);
  RegisteredOperationName::insert<ScoreOp>(dialect);
}

static Type scoreTypeFor(Type element) {
  return element.isF64() ? element : Float32Type::get(element.getContext());
}

void AttentionOp::build(OpBuilder &builder, OperationState &state, Value query, Value key,
                        Value value, double scale, ValueRange inputs, ArrayRef<AffineMap> inputMaps,
                        function_ref<Value(Value, ValueRange)> changeScore) {
  auto type = cast<RankedTensorType>(query.getType());
  Type score = scoreTypeFor(type.getElementType());
  SmallVector<int64_t> shape(type.getShape());
  shape.back() = cast<RankedTensorType>(value.getType()).getShape().back();
  build(builder, state, type.clone(shape), type.clone(type.getShape().drop_back(), score), query,
        key, value, inputs, builder.getF64FloatAttr(scale),
        builder.getAffineMapArrayAttr(inputMaps));
  OpBuilder::InsertionGuard guard(builder);
  Block *body = builder.createBlock(state.regions.front().get(), {}, score, state.location);
  for (Value input : inputs)
    body->addArgument(getElementTypeOrSelf(input), state.location);
  Value given = body->getArgument(0);
  builder.create<ScoreOp>(
      state.location, changeScore ? changeScore(given, body->getArguments().drop_front()) : given);
}

SmallVector<AffineMap> AttentionOp::getIndexingMaps() {
  unsigned loops = getLoopCount(), features = loops, valueFeatures = loops + 1;
  auto map = [&](unsigned leading, ArrayRef<unsigned> others) {
    auto dims = llvm::to_vector(llvm::seq(leading));
    llvm::append_range(dims, others);
    return AffineMap::getMultiDimMapWithTargets(loops + 2, dims, getContext());
  };
  SmallVector<AffineMap> maps{map(getKeyLoop(), features),
                              map(getBatchRank(), {getKeyLoop(), features}),
                              map(getBatchRank(), {getKeyLoop(), valueFeatures})};
  for (AffineMap input : getInputMaps().getAsValueRange<AffineMapAttr>())
    maps.push_back(AffineMap::get(loops + 2, 0, input.getResults(), getContext()));
  maps.append({map(getKeyLoop(), valueFeatures), map(getKeyLoop(), {})});
  return maps;
}

SmallVector<OpFoldResult> AttentionOp::createLoopSizes(OpBuilder &builder) {
  auto sizes = llvm::map_to_vector(llvm::seq(getKeyLoop()), [&](unsigned loop) {
    return tensor::getMixedSize(builder, getLoc(), getQuery(), loop);
  });
  sizes.push_back(tensor::getMixedSize(builder, getLoc(), getKey(), getBatchRank()));
  return sizes;
}

static LogicalResult verifyAttentionShapes(AttentionOp op) {
  int64_t keyRank = op.getKey().getType().getRank();
  if (keyRank < 2 || op.getQuery().getType().getRank() < keyRank)
    return op.emitOpError("needs keys of rank 2 or more, and queries of no lower rank");
  if (op.getInputMaps().size() != op.getInputs().size())
    return op.emitOpError() << "needs a map for each of its " << op.getInputs().size() << " inputs";
  for (AffineMap map : op.getInputMaps().getAsValueRange<AffineMapAttr>())
    if (map.getNumDims() != op.getLoopCount() || map.getNumSymbols() > 0 ||
        !map.isProjectedPermutation(/*allowZeroInResults=*/true))
      return op.emitOpError() << "needs maps from its " << op.getLoopCount()
                              << " loops to distinct ones of them or to 0, not "
                              << AffineMapAttr::get(map);

  SmallVector<Type> types(op->getOperandTypes());
  llvm::append_range(types, op->getResultTypes());
  SmallVector<int64_t> sizes(op.getLoopCount() + 2, ShapedType::kDynamic);
  for (auto [type, map] : llvm::zip_equal(types, op.getIndexingMaps())) {
    ArrayRef<int64_t> shape = cast<RankedTensorType>(type).getShape();
    if (shape.size() != map.getNumResults())
      return op.emitOpError() << "needs a tensor of rank " << map.getNumResults() << ", not "
                              << type;
    for (auto [dim, size, expr] : llvm::enumerate(shape, map.getResults())) {
      auto loop = dyn_cast<AffineDimExpr>(expr);
      int64_t due = loop ? sizes[loop.getPosition()] : 1;
      if (loop ? failed(verifyCompatibleDims({due, size})) : size != due)
        return op.emitOpError() << "needs size " << due << " for dimension " << dim << " of "
                                << type;
      if (loop)
        sizes[loop.getPosition()] = std::max(due, size);
    }
  }
  return success();
}

LogicalResult AttentionOp::verifyRegions() {
  if (failed(verifyTensorLimits(*this)) || failed(verifyAttentionShapes(*this)))
    return failure();
  Type score = scoreTypeFor(getQuery().getType().getElementType());
  if (getScoreType() != score)
    return emitOpError() << "gives log-sum-exps of " << score << ", not " << getScoreType();
  SmallVector<Type> arguments{score};
  for (Value input : getInputs())
    arguments.push_back(getElementTypeOrSelf(input));
  if (!llvm::equal(getBody()->getArgumentTypes(), arguments))
    return emitOpError() << "needs a region with the arguments (" << arguments << ")";
  auto last = dyn_cast<ScoreOp>(getBody()->back());
  if (!last || last.getScore().getType() != score)
    return emitOpError() << "needs a region that ends in a strew.score of " << score;
  WalkResult scalars = getBody()->walk([](Operation *step) {
    if (isMemoryEffectFree(step) &&
        llvm::none_of(step->getOperandTypes(), llvm::IsaPred<ShapedType>) &&
        llvm::none_of(step->getResultTypes(), llvm::IsaPred<ShapedType>))
      return WalkResult::advance();
    return WalkResult(
        step->emitOpError("cannot be in a strew.attention, whose region only computes on scalars"));
  });
  return failure(scalars.wasInterrupted());
}

namespace {

/// Builds linalg ops on the loops of an attention.
class ScoreLoops {
public:
  ScoreLoops(OpBuilder &builder, AttentionOp op)
      : sizes(op.createLoopSizes(builder)), all(builder.getMultiDimIdentityMap(sizes.size())),
        rows(all.dropResult(op.getKeyLoop())), b(builder), loc(op.getLoc()),
        element(op.getScoreType()) {}

  /// A tensor with an element for each score, or with `start`, a reduction of those for each row.
  Value create(ValueRange inputs, SmallVector<AffineMap> maps, Value start,
               function_ref<Value(ValueRange)> body) {
    Value init = b.create<tensor::EmptyOp>(loc, ArrayRef(sizes).drop_back(start ? 1 : 0), element);
    SmallVector<utils::IteratorType> iterators(sizes.size(), utils::IteratorType::parallel);
    if (start) {
      init = b.create<linalg::FillOp>(loc, start, init).getResult(0);
      iterators.back() = utils::IteratorType::reduction;
    }
    maps.push_back(start ? rows : all);
    auto yield = [&](OpBuilder &, Location, ValueRange elements) {
      b.create<linalg::YieldOp>(loc, body(elements));
    };
    return b.create<linalg::GenericOp>(loc, init.getType(), inputs, init, maps, iterators, yield)
        .getResult(0);
  }

  template <typename Combine>
  Value reduce(Value scores, const APFloat &start) {
    return create(
        scores, {all}, b.create<arith::ConstantOp>(loc, b.getFloatAttr(element, start)),
        [&](ValueRange elements) { return b.create<Combine>(loc, elements[1], elements[0]); });
  }

  SmallVector<OpFoldResult> sizes;
  AffineMap all;
  AffineMap rows;

private:
  OpBuilder &b;
  Location loc;
  Type element;
};

} // namespace

/// Scales the dot product that `elements` starts with, and runs the region of `op` on it.
static Value computeScore(OpBuilder &b, AttentionOp op, ValueRange elements) {
  Value score = elements.front();
  if (double scale = op.getScale().convertToDouble(); scale != 1)
    score = b.create<arith::MulFOp>(
        op.getLoc(), score,
        b.create<arith::ConstantOp>(op.getLoc(), b.getFloatAttr(score.getType(), scale)));
  IRMapping mapping;
  mapping.map(op.getBody()->getArguments(), elements);
  mapping.map(op.getBody()->getArgument(0), score);
  for (Operation &step : op.getBody()->without_terminator())
    b.clone(step, mapping);
  return mapping.lookupOrDefault(op.getBody()->back().getOperand(0));
}

/// Divides each row of `terms` by its sum, and gives 0 where that is 0.
static Value divideRows(OpBuilder &b, Location loc, Value terms, Value sums, Type element) {
  SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(b, loc, terms);
  Value empty = b.create<tensor::EmptyOp>(loc, sizes, element);
  AffineMap all = b.getMultiDimIdentityMap(sizes.size());
  SmallVector<AffineMap> maps{all, all.getMajorSubMap(sizes.size() - 1), all};
  SmallVector<utils::IteratorType> iterators(sizes.size(), utils::IteratorType::parallel);
  auto divide = [&](OpBuilder &, Location, ValueRange elements) {
    Value zero = createZero(b, loc, elements[1].getType());
    Value isEmpty = b.create<arith::CmpFOp>(loc, arith::CmpFPredicate::OEQ, elements[1], zero);
    Value mean = b.create<arith::SelectOp>(loc, isEmpty, zero,
                                           b.create<arith::DivFOp>(loc, elements[0], elements[1]));
    if (mean.getType() != element)
      mean = b.create<arith::TruncFOp>(loc, element, mean);
    b.create<linalg::YieldOp>(loc, mean);
  };
  return b
      .create<linalg::GenericOp>(loc, empty.getType(), ValueRange{terms, sums}, empty, maps,
                                 iterators, divide)
      .getResult(0);
}

void writeOutAttention(RewriterBase &rewriter, AttentionOp op) {
  OpBuilder::InsertionGuard guard(rewriter);
  rewriter.setInsertionPoint(op);
  Location loc = op.getLoc();
  FloatType wide = op.getScoreType();
  Type element = op.getQuery().getType().getElementType();
  ScoreLoops loops(rewriter, op);
  SmallVector<AffineMap> maps = op.getIndexingMaps();
  AffineMap ofScores =
      maps.front()
          .dropResult(op.getKeyLoop())
          .insertResult(rewriter.getAffineDimExpr(op.getKeyLoop()), op.getKeyLoop());

  SmallVector<Value> inputs{rewriter.create<EinsumOp>(
      loc, RankedTensorType::get(decomposeMixedValues(loops.sizes).first, wide),
      ValueRange{op.getQuery(), op.getKey()}, ArrayRef<AffineMap>{maps[0], maps[1], ofScores})};
  llvm::append_range(inputs, op.getInputs());
  SmallVector<AffineMap> inputMaps{loops.all};
  llvm::append_range(inputMaps, op.getInputMaps().getAsValueRange<AffineMapAttr>());
  Value scores = loops.create(inputs, inputMaps, nullptr, [&](ValueRange elements) {
    return computeScore(rewriter, op, elements);
  });

  // A finite start keeps a row of -infinity from giving NaN. A score of NaN reaches the sum.
  const llvm::fltSemantics &semantics = wide.getFloatSemantics();
  Value largest = loops.reduce<arith::MaxNumFOp>(scores, APFloat::getLargest(semantics, true));
  Value weights =
      loops.create({scores, largest}, {loops.all, loops.rows}, nullptr, [&](ValueRange elements) {
        return rewriter.create<math::ExpOp>(
            loc, rewriter.create<arith::SubFOp>(loc, elements[0], elements[1]));
      });
  Value sums = loops.reduce<arith::AddFOp>(weights, APFloat::getZero(semantics));
  Value terms = rewriter.create<EinsumOp>(
      loc, op.getResult().getType().clone(wide),
      ValueRange{convertFloats(rewriter, loc, weights, element), op.getValue()},
      ArrayRef<AffineMap>{ofScores, maps[2], maps.end()[-2]});

  Value result = divideRows(rewriter, loc, terms, sums, element);
  Value logSumExp = generate(rewriter, loc, ArrayRef(loops.sizes).drop_back(), wide,
                             {largest, sums}, [&](ValueRange row, ValueRange) {
                               return rewriter.create<arith::AddFOp>(
                                   loc, row[0], rewriter.create<math::LogOp>(loc, row[1]));
                             });
  rewriter.replaceOp(op, {result, castTensor(rewriter, loc, logSumExp, op.getType(1))});
}

} // namespace mlir::strew
