// The local forms of ops that make, reshape, slice, join or pad tensors.

#include "transforms/partition/LocalOp.h"

#include "dialect/AttentionOp.h"
#include "dialect/Elements.h"
#include "dialect/Likely.h"
#include "dialect/OrderedOps.h"
#include "dialect/rules/Routes.h"
#include "layout/Ownership.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cstdint>
#include <optional>
#include <utility>

namespace mlir::strew {
namespace {

/// Offsets, sizes and strides.
struct Box {
  SmallVector<OpFoldResult> offsets;
  SmallVector<OpFoldResult> sizes;
  SmallVector<OpFoldResult> strides;
};

class MovementLocalizer {
public:
  MovementLocalizer(LocalBuilder &builder, const LocalOp &local)
      : b(builder), loc(builder.loc), ranks(builder.indexing()), local(local),
        result(local.rule.tensors.back()), resultSizes(local.sizes.back()),
        shift(getShift(local.rule, local.strategy, local.resultIndex())) {}

  Value localize(tensor::EmptyOp) {
    return b.createEmpty(result.type, local.resultSharding(), resultSizes);
  }

  Value localize(ViewOp op) {
    if (op->hasAttr(kLikelyAttr))
      return localizeLikelyView(b, local);
    return view(op.getInput(), ranks.localShape(local.resultSharding(), resultSizes));
  }

  Value localize(tensor::ConcatOp op) {
    if (!shift)
      return b.create<tensor::ConcatOp>(loc, op.getDim(), op.getInputs());
    IndexValue end(0);
    return local.shifter.emit(local, local.resultIndex(), *shift, op.getInputs(),
                              [&](int operand, int dim) {
                                return std::exchange(end, end + b.at(local.sizes[operand][dim]));
                              });
  }

  /// First all that needs no other rank, then the exchange, and then the strides within windows.
  Value localize(tensor::ExtractSliceOp op, const llvm::SmallBitVector &dropped) {
    const TensorRule &source = local.rule.tensors.front();
    const Sharding &held = local.strategy.shardings.front();
    Box box = boxOf(op);
    SmallVector<OpFoldResult> kept;
    bool looksUp = false;
    for (int dim : llvm::seq(static_cast<int>(source.dims.size()))) {
      DimRule from = local.strategy.resolve(source.dims[dim]);
      auto to = static_cast<int>(kept.size());
      if (dropped[dim] || result.dims[to].factor != from.factor) {
        looksUp |= held.cuts(dim) || (!dropped[dim] && local.resultSharding().cuts(to));
        if (!dropped[dim])
          box.sizes[dim] = ranks.localSize(local.resultSharding(), to, resultSizes[to]);
      } else if (local.strategy.shifts(from)) {
        box.offsets[dim] = b.getIndexAttr(0);
        box.sizes[dim] = ranks.localSize(held, dim, local.sizes.front()[dim]);
        box.strides[dim] = b.getIndexAttr(1);
      } else if (held.cuts(dim)) {
        box.offsets[dim] = b.getIndexAttr(result.dims[to].offset / waysOf(held, dim));
        box.sizes[dim] = ranks.localSize(local.resultSharding(), to, resultSizes[to]);
      }
      if (!dropped[dim])
        kept.push_back(box.sizes[dim]);
    }
    Value value = looksUp ? lookUp(op, box, dropped, kept) : slice(op.getSource(), box, kept);
    if (!shift)
      return value;
    value = local.shifter.emit(local, local.resultIndex(), *shift, value, [&](int, int dim) {
      return IndexValue(0) - b.at(op.getMixedOffsets()[dim]);
    });
    if (shift->windows.empty())
      return value;
    Box strided = wholeBox(ranks.localShape(local.resultSharding(), resultSizes));
    for (auto [stride, window] : llvm::zip(strided.strides, shift->windows))
      stride = b.getIndexAttr(window.stride);
    return slice(value, strided, strided.sizes);
  }

  /// Each rank writes the part of the update that falls within its range.
  Value localize(tensor::InsertSliceOp op, const llvm::SmallBitVector &dropped) {
    const Sharding &held = local.resultSharding();
    Box box = boxOf(op);
    SmallVector<int> clipped;
    int next = 0;
    for (int dim : llvm::seq(static_cast<int>(box.sizes.size()))) {
      bool isCovered =
          !dropped[dim] && local.rule.tensors.front().dims[next++].factor != DimRule::kNone;
      if (held.cuts(dim) && isCovered)
        box.sizes[dim] = ranks.localSize(local.strategy.shardings.front(), next - 1,
                                         local.sizes.front()[next - 1]);
      else if (held.cuts(dim))
        clipped.push_back(dim);
    }
    Value update = op.getSource();
    // What is fetched lies as in the rank's piece of the destination.
    SmallVector<OpFoldResult> extents = box.sizes;
    if (std::optional<Transfer> fetch = getShift(local.rule, local.strategy, 0)) {
      update = fetchUpdate(op, *fetch);
      for (int dim : local.strategy.shifted)
        extents[dim] = ranks.localSize(held, dim, resultSizes[dim]);
    }
    if (!clipped.empty()) {
      update = view(update, extents);
      Box part = wholeBox(box.sizes);
      for (int dim : clipped) {
        IndexValue room = b.at(ranks.localSize(held, dim, resultSizes[dim]));
        IndexValue size = b.at(box.sizes[dim]);
        IndexValue start = b.at(box.offsets[dim]) -
                           b.at(ranks.toGlobal(held, dim, resultSizes[dim], b.getIndexAttr(0)));
        auto clamp = [](IndexValue x, IndexValue most) {
          return maxOf(minOf(x, most), IndexValue(0));
        };
        // Under a negative stride, places count from the end of the rank's piece.
        IndexValue stride = b.at(box.strides[dim]);
        IndexValue one(1), negated = IndexValue(0) - stride;
        IndexValue step = maxOf(maxOf(stride, negated), one);
        IndexValue firstPlace = getConstantIntValue(box.strides[dim]) > 0
                                    ? start
                                    : start + clamp(negated, one) * (room - one - start - start);
        // How many elements of the update come before a place.
        auto countBefore = [&](IndexValue place) {
          return clamp((place - firstPlace + step - one) / step, size);
        };
        IndexValue first = countBefore(IndexValue(0));
        box.offsets[dim] = clamp(start + first * stride, room).materialize();
        part.sizes[dim] = box.sizes[dim] = (countBefore(room) - first).materialize();
        bool isFetched = llvm::is_contained(local.strategy.shifted, dim);
        part.offsets[dim] = isFetched ? box.offsets[dim] : first.materialize();
        part.strides[dim] = isFetched ? box.strides[dim] : part.strides[dim];
      }
      update = slice(update, part, part.sizes);
    }
    return b.create<tensor::InsertSliceOp>(loc, update, op.getDest(), box.offsets, box.sizes,
                                           box.strides);
  }

  Value localize(tensor::PadOp op) {
    const Sharding &held = local.resultSharding();
    Value padding = op.getConstantPaddingValue();
    if (op->isAncestor(padding.getParentRegion()->getParentOp()))
      padding = b.clone(*padding.getDefiningOp())->getResult(0);
    padding = widen(b, loc, padding, getElementTypeOrSelf(op.getSource()));
    SmallVector<OpFoldResult> low = op.getMixedLowPad();
    SmallVector<OpFoldResult> high = op.getMixedHighPad();
    for (int dim : llvm::seq(static_cast<int>(low.size()))) {
      if (!held.cuts(dim))
        continue;
      bool shifts = local.strategy.shifts(result.dims[dim]);
      for (OpFoldResult *amount : {&low[dim], &high[dim]})
        *amount = b.getIndexAttr(
            shifts ? 0 : getConstantIntValue(*amount).value_or(0) / waysOf(held, dim));
    }
    Value value = op.getSource();
    if (!areAllConstantIntValue(low, 0) || !areAllConstantIntValue(high, 0))
      value = b.create<tensor::PadOp>(loc, Type(), value, low, high, padding);
    if (!shift)
      return value;
    return local.shifter.emit(
        local, local.resultIndex(), *shift, value,
        [&](int, int dim) { return b.at(op.getMixedLowPad()[dim]); }, padding);
  }

private:
  /// Brings each element of the update to where the destination has its place. Under a stride, the
  /// update is spread out first, since an exchange moves ranges.
  Value fetchUpdate(tensor::InsertSliceOp op, Transfer fetch) {
    ArrayRef<DimRule> dims = local.rule.tensors.front().dims;
    SmallVector<Sizes, 4> sizes(local.sizes);
    Box spread = wholeBox(ranks.localShape(local.strategy.shardings.front(), sizes.front()));
    for (auto [index, dim] : llvm::enumerate(dims)) {
      if (!llvm::is_contained(local.strategy.shifted, dim.spare))
        continue;
      int64_t stride = op.getStaticStride(dim.spare);
      spread.strides[index] = b.getIndexAttr(stride);
      sizes.front()[index] = (b.at(sizes.front()[index]) * IndexValue(stride)).get(b);
      for (Placement &cut : fetch.from.placements) {
        if (!cut.cuts(static_cast<int>(index)))
          continue;
        cut.unit *= cut.isGrouped() ? 1 : stride;
        for (int64_t &group : cut.groupSizes)
          group *= stride;
      }
    }
    Value update = op.getSource();
    if (!areAllConstantIntValue(spread.strides, 1)) {
      Value wide = b.create<tensor::EmptyOp>(loc, ranks.localShape(fetch.from, sizes.front()),
                                             getElementTypeOrSelf(update));
      update = b.create<tensor::InsertSliceOp>(loc, update, wide, spread.offsets, spread.sizes,
                                               spread.strides);
    }
    LocalOp spreadOut = local;
    spreadOut.sizes = sizes;
    return local.shifter.emit(spreadOut, 0, fetch, update, [&](int, int dim) {
      return b.at(op.getMixedOffsets()[dims[dim].spare]);
    });
  }

  static int64_t waysOf(const Sharding &sharding, int dim) {
    return groupSize(Sharding{sharding.cutsOf(dim)}.shardAxes());
  }

  static Box boxOf(OffsetSizeAndStrideOpInterface op) {
    return {op.getMixedOffsets(), op.getMixedSizes(), op.getMixedStrides()};
  }

  Box wholeBox(ArrayRef<OpFoldResult> sizes) {
    return {SmallVector<OpFoldResult>(sizes.size(), b.getIndexAttr(0)), llvm::to_vector(sizes),
            SmallVector<OpFoldResult>(sizes.size(), b.getIndexAttr(1))};
  }

  static RankedTensorType typeWith(Value like, ArrayRef<OpFoldResult> sizes) {
    return RankedTensorType::get(decomposeMixedValues(llvm::to_vector(sizes)).first,
                                 getElementTypeOrSelf(like));
  }

  Value view(Value input, ArrayRef<OpFoldResult> sizes) {
    RankedTensorType type = typeWith(input, sizes);
    if (type == input.getType() && type.hasStaticShape())
      return input;
    return b.create<ViewOp>(loc, type, input, decomposeMixedValues(llvm::to_vector(sizes)).second);
  }

  Value slice(Value input, const Box &box, ArrayRef<OpFoldResult> kept) {
    RankedTensorType type = typeWith(input, kept);
    if (type == input.getType() && type.hasStaticShape() && areAllConstantIntValue(box.strides, 1))
      return input;
    // MLIR refuses even an empty slice of a dimension that is known to be empty.
    if (llvm::is_contained(type.getShape(), 0))
      return b.create<tensor::EmptyOp>(loc, kept, type.getElementType());
    return b.create<tensor::ExtractSliceOp>(loc, type, input, box.offsets, box.sizes, box.strides);
  }

  /// A slice at a place that is known only at run time, or that drops a divided dimension.
  Value lookUp(tensor::ExtractSliceOp op, const Box &box, const llvm::SmallBitVector &dropped,
               ArrayRef<OpFoldResult> kept) {
    const Sharding &held = local.strategy.shardings.front();
    Type element = b.model.localElement(result.type.getElementType(), local.resultSharding());
    return b.generateElements(kept, element, {}, [&](ValueRange, ValueRange indices) {
      SmallVector<Value> located;
      SmallVector<Value> mayMiss;
      int to = 0;
      for (auto [index, given] : llvm::enumerate(local.rule.tensors.front().dims)) {
        auto dim = static_cast<int>(index);
        DimRule from = local.strategy.resolve(given);
        bool isGlobal = dropped[dim] || result.dims[to].factor != from.factor;
        OpFoldResult step = dropped[dim] ? OpFoldResult(b.getIndexAttr(0)) : indices[to];
        if (isGlobal && !dropped[dim])
          step = ranks.toGlobal(local.resultSharding(), to, resultSizes[to], step);
        to += dropped[dim] ? 0 : 1;
        IndexValue position = b.at(box.offsets[dim]) + b.at(step) * b.at(box.strides[dim]);
        if (isGlobal && held.cuts(dim)) {
          position = b.at(ranks.toLocal(held, dim, local.sizes.front()[dim], position.get(b)));
          mayMiss.push_back(position.materialize());
        }
        located.push_back(position.materialize());
      }
      return widen(b, loc, b.extractOrIdentity(op.getSource(), located, mayMiss, Combiner::Sum),
                   element);
    });
  }

  LocalBuilder &b;
  Location loc;
  RankIndexing ranks;
  const LocalOp &local;
  const TensorRule &result;
  const Sizes &resultSizes;
  std::optional<Transfer> shift;
};

} // namespace

OpFoldResult LocalOp::sizeOf(int factor) const {
  for (auto [tensor, shape] : llvm::zip(rule.tensors, sizes))
    for (auto [dim, size] : llvm::zip(tensor.dims, shape))
      if (dim.factor == factor && dim.kind == DimRule::Kind::Direct && size)
        return size;
  return nullptr;
}

/// Runs the op as it is on the pieces.
static SmallVector<Value> retype(LocalBuilder &builder, const LocalOp &local) {
  int tensor = local.resultIndex();
  for (Value result : local.op->getResults()) {
    if (isa<RankedTensorType>(result.getType())) {
      result.setType(
          builder.localType(local.rule.tensors[tensor].type, local.strategy.shardings[tensor]));
      ++tensor;
    }
  }
  return local.op->getResults();
}

/// An einsum's operands have one element type, so a wide partial sum widens the other too.
static void matchOperandElements(LocalBuilder &builder, const LocalOp &local) {
  for (OpOperand *use : local.uses)
    if (Type element = getElementTypeOrSelf(use->get());
        element != local.rule.tensors.front().type.getElementType())
      for (OpOperand *other : local.uses)
        other->set(convertFloats(builder, builder.loc, other->get(), element));
}

SmallVector<Value> localize(LocalBuilder &builder, const LocalOp &local) {
  Operation *op = local.op;
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPoint(op);
  if (isa<func::CallOp>(op))
    return localizeCall(builder, local);
  if (local.rule.summary && isa<linalg::LinalgOp>(op))
    if (auto search = matchArgReduction(cast<linalg::LinalgOp>(local.original)))
      return localizeArgReduction(builder, local, *search);
  if (llvm::all_of(local.strategy.shardings, [](const Sharding &s) { return s.isReplicated(); }))
    return op->getResults();
  if (routesRows(local.rule, local.strategy))
    return localizeRouted(builder, local);
  if (isa<ScanOp, TopKOp>(op) && getSummaryGather(local.rule, local.strategy))
    return localizeOrdered(builder, local);
  if (isa<ShardingRuleOpInterface>(op))
    return retype(builder, local);
  if (isa<AnyAttentionOp>(op))
    return localizeAttention(builder, local);
  if (isa<linalg::LinalgOp>(op))
    return localizeLinalg(builder, local);
  if (isa<EinsumOp>(op))
    matchOperandElements(builder, local);
  if (local.rule.isGrouped)
    countRunsFromOwnRows(builder, local);

  Value replacement =
      TypeSwitch<Operation *, Value>(op)
          .Case<tensor::EmptyOp, ViewOp, tensor::ConcatOp, tensor::PadOp>(
              [&](auto typed) { return MovementLocalizer(builder, local).localize(typed); })
          .Case<tensor::ExtractSliceOp, tensor::InsertSliceOp>([&](auto typed) {
            return MovementLocalizer(builder, local)
                .localize(typed, cast<decltype(typed)>(local.original).getDroppedDims());
          })
          .Case<CollectiveOpInterface, LocalSliceOp>(
              [&](Operation *) { return localizeCollective(builder, local); })
          .Default([](Operation *) { return nullptr; });
  if (!replacement)
    return retype(builder, local);
  if (Operation *heir = replacement.getDefiningOp(); heir && replacement.use_empty())
    inheritAttributes(op, heir);
  replacement =
      castTensor(builder, builder.loc, replacement,
                 builder.localType(local.rule.tensors.back().type, local.resultSharding()));
  op->erase();
  return {replacement};
}

} // namespace mlir::strew
