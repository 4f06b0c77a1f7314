// The local forms of ops that make, reshape, slice, join or pad tensors.

#include "transforms/partition/LocalOp.h"

#include "dialect/Elements.h"
#include "layout/Ownership.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cstdint>
#include <optional>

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
    return view(op.getInput(), ranks.localShape(local.resultSharding(), resultSizes));
  }

  Value localize(tensor::ConcatOp op) {
    if (shift)
      return b.createTransfer(*shift, op.getInputs(), resultSizes);
    return tensor::ConcatOp::create(b, loc, op.getDim(), op.getInputs());
  }

  /// First all that needs no other rank, then the exchange, and then the strides within windows.
  Value localize(tensor::ExtractSliceOp op, const llvm::SmallBitVector &dropped) {
    const TensorRule &source = local.rule.tensors.front();
    const Sharding &held = local.strategy.shardings.front();
    Box box = boxOf(op);
    SmallVector<OpFoldResult> kept;
    bool looksUp = false;
    for (int dim : llvm::seq(static_cast<int>(source.dims.size()))) {
      const DimRule &from = source.dims[dim];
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
    value = b.createTransfer(*shift, value, resultSizes);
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
    if (!clipped.empty()) {
      update = view(update, box.sizes);
      Box part = wholeBox(box.sizes);
      for (int dim : clipped) {
        IndexValue room = b.at(ranks.localSize(held, dim, resultSizes[dim]));
        IndexValue size = b.at(box.sizes[dim]);
        IndexValue start = b.at(box.offsets[dim]) -
                           b.at(ranks.toGlobal(held, dim, resultSizes[dim], b.getIndexAttr(0)));
        auto clamp = [](IndexValue x, IndexValue most) {
          return maxOf(minOf(x, most), IndexValue(0));
        };
        IndexValue first = clamp(start, room);
        box.offsets[dim] = first.materialize();
        part.sizes[dim] = box.sizes[dim] = (clamp(start + size, room) - first).materialize();
        part.offsets[dim] = clamp(IndexValue(0) - start, size).materialize();
      }
      update = slice(update, part, part.sizes);
    }
    return tensor::InsertSliceOp::create(b, loc, update, op.getDest(), box.offsets, box.sizes,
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
    SmallVector<int> shifted;
    for (int dim : llvm::seq(static_cast<int>(low.size()))) {
      if (!held.cuts(dim))
        continue;
      bool shifts = local.strategy.shifts(result.dims[dim]);
      if (shifts)
        shifted.push_back(dim);
      for (OpFoldResult *amount : {&low[dim], &high[dim]})
        *amount = b.getIndexAttr(
            shifts ? 0 : getConstantIntValue(*amount).value_or(0) / waysOf(held, dim));
    }
    Value value = op.getSource();
    if (!areAllConstantIntValue(low, 0) || !areAllConstantIntValue(high, 0))
      value = tensor::PadOp::create(b, loc, Type(), value, low, high, padding);
    if (!shift)
      return value;
    value = b.createTransfer(*shift, value, resultSizes);
    const TensorRule &source = local.rule.tensors.front();
    return b.generateElements(
        ranks.localShape(held, resultSizes), padding.getType(), value,
        [&](ValueRange elements, ValueRange indices) {
          Value element = elements[0];
          for (int dim : shifted) {
            IndexValue index = b.at(ranks.toGlobal(held, dim, resultSizes[dim], indices[dim]));
            Value within = (index - IndexValue(source.dims[dim].offset)).materialize();
            Value size = b.at(local.sizes.front()[dim]).materialize();
            Value isInside = arith::CmpIOp::create(b, loc, arith::CmpIPredicate::ult, within, size);
            element = arith::SelectOp::create(b, loc, isInside, element, padding);
          }
          return element;
        });
  }

private:
  static int64_t waysOf(const Sharding &sharding, int dim) {
    int64_t ways = 1;
    for (const Placement &cut : sharding.cutsOf(dim))
      ways *= cut.axis.size;
    return ways;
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
    return ViewOp::create(b, loc, type, input, decomposeMixedValues(llvm::to_vector(sizes)).second);
  }

  Value slice(Value input, const Box &box, ArrayRef<OpFoldResult> kept) {
    RankedTensorType type = typeWith(input, kept);
    if (type == input.getType() && type.hasStaticShape())
      return input;
    // MLIR refuses even an empty slice of a dimension that is known to be empty.
    if (llvm::is_contained(type.getShape(), 0))
      return tensor::EmptyOp::create(b, loc, kept, type.getElementType());
    return tensor::ExtractSliceOp::create(b, loc, type, input, box.offsets, box.sizes, box.strides);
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
      for (auto [index, from] : llvm::enumerate(local.rule.tensors.front().dims)) {
        auto dim = static_cast<int>(index);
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
  if (llvm::all_of(local.strategy.shardings, [](const Sharding &s) { return s.isReplicated(); }))
    return op->getResults();
  if (isa<ShardingRuleOpInterface>(op))
    return retype(builder, local);
  if (isa<linalg::LinalgOp>(op))
    return localizeLinalg(builder, local);
  if (isa<EinsumOp>(op))
    matchOperandElements(builder, local);

  Value replacement =
      TypeSwitch<Operation *, Value>(op)
          .Case<tensor::EmptyOp, ViewOp, tensor::ConcatOp, tensor::PadOp>(
              [&](auto typed) { return MovementLocalizer(builder, local).localize(typed); })
          .Case<tensor::ExtractSliceOp, tensor::InsertSliceOp>([&](auto typed) {
            return MovementLocalizer(builder, local)
                .localize(typed, cast<decltype(typed)>(local.original).getDroppedDims());
          })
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
