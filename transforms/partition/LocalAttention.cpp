// Attention means the same on a piece of the batch or of the rows as on the whole. Ranks that
// divide the keys each attend to their own, and scale the result by their share of the row's
// softmax:
//
//   total = log(sum over ranks of exp(own log-sum-exp))
//   term  = own result * exp(own log-sum-exp - total)

#include "dialect/AttentionOp.h"
#include "dialect/Elements.h"
#include "transforms/partition/LocalOp.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"

#include <optional>

namespace mlir::strew {

/// From a [ranks, rows..., 1] tensor of log-sum-exps, that of each row over all ranks.
static Value mergeLogSumExps(LocalBuilder &b, Value gathered, ArrayRef<OpFoldResult> rowSizes) {
  Location loc = b.loc;
  auto element = cast<FloatType>(getElementTypeOrSelf(gathered));
  auto rank = static_cast<unsigned>(rowSizes.size());
  AffineMap rows = b.getMultiDimIdentityMap(rank + 1).dropResult(rank);
  AffineMap ofGathered =
      rows.insertResult(b.getAffineConstantExpr(0), rank).insertResult(b.getAffineDimExpr(rank), 0);
  SmallVector<utils::IteratorType> iterators(rank, utils::IteratorType::parallel);
  iterators.push_back(utils::IteratorType::reduction);
  auto reduce = [&](ValueRange inputs, Combiner combiner, const APFloat &start,
                    function_ref<Value(ValueRange)> term) {
    Value first = b.create<arith::ConstantOp>(loc, b.getFloatAttr(element, start));
    Value empty = b.create<tensor::EmptyOp>(loc, rowSizes, element);
    Value init = b.create<linalg::FillOp>(loc, first, empty).getResult(0);
    SmallVector<AffineMap> maps{ofGathered};
    maps.append(inputs.size(), rows);
    auto body = [&](OpBuilder &, Location, ValueRange elements) {
      b.create<linalg::YieldOp>(loc, combine(b, loc, combiner, elements.back(), term(elements)));
    };
    return b.create<linalg::GenericOp>(loc, init.getType(), inputs, init, maps, iterators, body)
        .getResult(0);
  };
  const llvm::fltSemantics &semantics = element.getFloatSemantics();
  Value largest = reduce(gathered, Combiner::Max, APFloat::getLargest(semantics, true),
                         [](ValueRange elements) { return elements[0]; });
  Value sums = reduce(
      {gathered, largest}, Combiner::Sum, APFloat::getZero(semantics), [&](ValueRange elements) {
        return b.create<math::ExpOp>(loc, b.create<arith::SubFOp>(loc, elements[0], elements[1]));
      });
  return generate(b, loc, rowSizes, element, {largest, sums}, [&](ValueRange row, ValueRange) {
    return b.create<arith::AddFOp>(loc, row[0], b.create<math::LogOp>(loc, row[1]));
  });
}

/// The rank's term of the result, with elements of type `element`.
static Value weighByShare(LocalBuilder &b, AttentionOp op, Value total, Type element) {
  Location loc = b.loc;
  FloatType wide = op.getScoreType();
  SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(b, loc, op.getResult());
  Value shares = generate(
      b, loc, ArrayRef(sizes).drop_back(), wide, {op.getLogSumExp(), total},
      [&](ValueRange row, ValueRange) {
        Value isEmpty = b.create<arith::CmpFOp>(loc, arith::CmpFPredicate::OEQ, row[0],
                                                createIdentity(b, loc, wide, Combiner::Max));
        Value gap = b.create<arith::SubFOp>(loc, row[0], row[1]);
        return b.create<math::ExpOp>(loc, b.create<arith::SelectOp>(loc, isEmpty, row[0], gap));
      });
  Value empty = b.create<tensor::EmptyOp>(loc, sizes, element);
  AffineMap all = b.getMultiDimIdentityMap(sizes.size());
  SmallVector<AffineMap> maps{all, all.getMajorSubMap(sizes.size() - 1), all};
  SmallVector<utils::IteratorType> iterators(sizes.size(), utils::IteratorType::parallel);
  auto body = [&](OpBuilder &, Location, ValueRange elements) {
    Value term = b.create<arith::MulFOp>(loc, widen(b, loc, elements[0], wide), elements[1]);
    b.create<linalg::YieldOp>(
        loc, convertScalarToDtype(b, loc, term, element, /*isUnsignedCast=*/false));
  };
  return b
      .create<linalg::GenericOp>(loc, empty.getType(), ValueRange{op.getResult(), shares}, empty,
                                 maps, iterators, body)
      .getResult(0);
}

/// Each rank's gradients are its terms of the whole ones, which may be kept in a wider type.
static SmallVector<Value> localizeAttentionGrad(LocalBuilder &builder, const LocalOp &local) {
  builder.setInsertionPointAfter(local.op);
  SmallVector<Value> terms;
  for (OpResult grad : local.op->getResults()) {
    RankedTensorType piece =
        builder.localType(cast<RankedTensorType>(grad.getType()),
                          local.strategy.shardings[local.resultIndex() + grad.getResultNumber()]);
    grad.setType(piece.clone(getElementTypeOrSelf(grad)));
    terms.push_back(convertFloats(builder, builder.loc, grad, piece.getElementType()));
  }
  return terms;
}

SmallVector<Value> localizeAttention(LocalBuilder &builder, const LocalOp &local) {
  if (isa<AttentionGradOp>(local.op))
    return localizeAttentionGrad(builder, local);
  auto op = cast<AttentionOp>(local.op);
  RankedTensorType global = op.getResult().getType();
  RankedTensorType piece = builder.localType(global, local.resultSharding());
  op.getResult().setType(piece.clone(global.getElementType()));
  op.getLogSumExp().setType(
      builder.localType(op.getLogSumExp().getType(), local.strategy.shardings.back()));
  std::optional<Transfer> gather = getSummaryGather(local.rule, local.strategy);
  if (!gather)
    return op->getResults();

  builder.setInsertionPointAfter(op);
  auto surround = [&](int64_t ranks, ArrayRef<OpFoldResult> rows) {
    Sizes sizes{builder.getIndexAttr(ranks)};
    llvm::append_range(sizes, rows);
    sizes.push_back(builder.getIndexAttr(1));
    return sizes;
  };
  SmallVector<OpFoldResult> rows = tensor::getMixedSizes(builder, builder.loc, op.getLogSumExp());
  auto [shape, dynamicSizes] = decomposeMixedValues(surround(1, rows));
  Value own = builder.create<ViewOp>(builder.loc, op.getLogSumExp().getType().clone(shape),
                                     op.getLogSumExp(), dynamicSizes);
  Value gathered =
      builder.createTransfer(*gather, own, surround(gather->shape.front(), local.sizes.back()));
  Value total = mergeLogSumExps(builder, gathered, rows);
  return {weighByShare(builder, op, total, piece.getElementType()), total};
}

} // namespace mlir::strew
