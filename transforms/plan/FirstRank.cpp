#include "transforms/plan/FirstRank.h"

#include "dialect/AttentionOp.h"
#include "dialect/Elements.h"
#include "dialect/IndexedOps.h"
#include "dialect/Limits.h"
#include "dialect/LocalProgram.h"
#include "dialect/OrderedOps.h"
#include "dialect/rules/Tensors.h"
#include "layout/Ownership.h"
#include "layout/SourceNumbers.h"
#include "transforms/plan/CostModel.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"

#include <algorithm>
#include <cstdint>
#include <optional>

namespace mlir::strew {

using ::strew::Shape;

static bool isDynamicTensor(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  return type && !type.hasStaticShape();
}

FirstRank::FirstRank(func::FuncOp local, Load load)
    : local(local), mesh(local->hasAttr(kPartitionedAttr) ? getMesh(local) : Mesh()), load(load),
      scalars([this](Value scalar, SizeEvaluator &) { return assume(scalar); }) {
  for (BlockArgument argument : local.getArguments()) {
    unsigned index = argument.getArgNumber();
    assumes |= local.getArgAttr(index, kSizeOfAttr) != nullptr;
    if (!isDynamicTensor(argument))
      continue;
    assumes = true;
    auto global = local.getArgAttrOfType<TypeAttr>(index, kGlobalTypeAttr);
    auto sharding = local.getArgAttrOfType<ShardingAttr>(index, kShardingAttr);
    ArrayRef<int64_t> declared =
        cast<RankedTensorType>(global ? global.getValue() : argument.getType()).getShape();
    Shape shape = declared.vec();
    for (auto [dim, size] : llvm::enumerate(shape))
      if (ShapedType::isDynamic(size))
        size = typicalSize(local.getArgAttrDict(index), dim);
    shapes[argument] =
        global && sharding ? localShape(sharding.resolve(mesh, declared), shape, 0) : shape;
  }
  evaluate(local.front());
}

Shape FirstRank::shapeOf(Value tensor) const {
  if (auto known = shapes.find(tensor); known != shapes.end())
    return known->second;
  assumes |= isDynamicTensor(tensor);
  return sizesOf(typeOf(tensor).getShape(), {});
}

int64_t FirstRank::bytesOf(Value tensor) const {
  return ShapedType::getNumElements(shapeOf(tensor)) *
         getElementBytes(getElementTypeOrSelf(tensor));
}

std::optional<int64_t> FirstRank::mostOf(OpFoldResult index) const {
  auto value = dyn_cast<Value>(index);
  std::optional<int64_t> number = value ? scalars(value) : getConstantIntValue(index);
  auto least = value && !number ? value.getDefiningOp<arith::MinSIOp>() : nullptr;
  if (!least)
    return number;
  number = scalars(least.getLhs());
  return number ? number : scalars(least.getRhs());
}

int64_t FirstRank::sizeOf(OpFoldResult index) const {
  if (std::optional<int64_t> number = mostOf(index))
    return *number;
  assumes = true;
  return kAssumedSize;
}

Shape FirstRank::sizesOf(ArrayRef<int64_t> shape, ValueRange dynamic) const {
  Shape sized = shape.vec();
  auto next = dynamic.begin();
  for (int64_t &size : sized)
    if (ShapedType::isDynamic(size))
      size = next == dynamic.end() ? kAssumedSize : sizeOf(*next++);
  return sized;
}

Transfer FirstRank::transferOf(CollectiveOpInterface op) const {
  return withNumbers(getTransfer(op),
                     sizesOf(Shape(op.getSizes().size(), ShapedType::kDynamic), op.getSizes()));
}

int64_t FirstRank::countedElementsOf(CollectiveOpInterface op) const {
  if (auto ragged = dyn_cast<RaggedAllToAllOp>(*op))
    return ragged.getStays() ? 0 : ShapedType::getNumElements(shapeOf(ragged.getInput()));
  bool isKnown = llvm::all_of(op.getSizes().take_back(countSourceNumbers(getTransfer(op))),
                              [&](Value number) { return scalars(number).has_value(); });
  return isKnown ? countedElements(transferOf(op))
                 : static_cast<int64_t>(shiftedElements(transferOf(op)));
}

std::optional<int64_t> FirstRank::tripsOf(Operation *op) const {
  auto loop = dyn_cast<scf::ForOp>(op);
  if (!loop || !llvm::all_of(op->getOperands().take_front(3),
                             [&](Value v) { return scalars(v).has_value(); }))
    return std::nullopt;
  int64_t span = sizeOf(loop.getUpperBound()) - sizeOf(loop.getLowerBound());
  return span <= 0 ? 0 : llvm::divideCeilSigned(span, std::max<int64_t>(sizeOf(loop.getStep()), 1));
}

/// A size that depends on data counts as the most that it can be.
Shape FirstRank::sliceShape(tensor::ExtractSliceOp slice) const {
  llvm::SmallBitVector dropped = slice.getDroppedDims();
  Shape shape;
  for (auto [dim, size, most] : llvm::enumerate(slice.getMixedSizes(), shapeOf(slice.getSource())))
    if (!dropped[dim])
      shape.push_back(std::min(most, mostOf(size).value_or(most)));
  return shape;
}

Shape FirstRank::inferShape(OpResult result) {
  Operation *op = result.getOwner();
  ArrayRef<int64_t> declared = typeOf(result).getShape();
  if (auto ragged = dyn_cast<RaggedAllToAllOp>(op)) {
    Shape shape = shapeOf(ragged.getInput());
    shape.front() = sizeOf(load == Load::Even ? ragged.getEven() : ragged.getRows());
    return shape;
  }
  if (auto collective = dyn_cast<CollectiveOpInterface>(op))
    return targetShape(transferOf(collective), 0);
  if (auto slice = dyn_cast<LocalSliceOp>(op))
    return localShape(slice.getTo().resolve(mesh, slice.getShape()),
                      sizesOf(slice.getShape(), slice.getSizes()), 0);
  if (auto destinationStyle = dyn_cast<DestinationStyleOpInterface>(op))
    return shapeOf(destinationStyle.getTiedOpOperand(result)->get());
  if (isa<tensor::EmptyOp, ViewOp>(op))
    return sizesOf(declared, op->getOperands().drop_front(isa<ViewOp>(op) ? 1 : 0));
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
    return sliceShape(slice);
  if (isa<WaitOp>(op))
    return shapeOf(op->getOperand(result.getResultNumber()));
  if (auto loop = dyn_cast<scf::ForOp>(op))
    return shapeOf(loop.getTiedLoopInit(result)->get());
  if (isa<scf::IfOp, scf::WhileOp, StartOp>(op))
    return shapeOf(op->getRegion(0).front().getTerminator()->getOperands().take_back(
        op->getNumResults())[result.getResultNumber()]);

  Shape shape = sizesOf(declared, {});
  if (auto attention = dyn_cast<AttentionOp>(op)) {
    shape = shapeOf(attention.getQuery());
    shape.back() = shapeOf(attention.getValue()).back();
    shape.resize(declared.size());
    return shape;
  }
  if (auto gradient = dyn_cast<AttentionGradOp>(op)) {
    const unsigned number = result.getResultNumber(), own = 3;
    return shapeOf(number < own ? op->getOperand(number) : gradient.getInputs()[number - own]);
  }
  if (auto grouped = dyn_cast<GroupedMatmulOp>(op))
    return {shapeOf(grouped.getLhs()).front(), shapeOf(grouped.getRhs()).back()};
  if (auto grouped = dyn_cast<GroupedMatmulGradOp>(op))
    return {shapeOf(grouped.getEnds()).front(), shapeOf(grouped.getLhs()).back(),
            shapeOf(grouped.getRhs()).back()};
  if (auto einsum = dyn_cast<EinsumOp>(op)) {
    for (auto [input, map] : llvm::zip(einsum.getInputs(), einsum.getIndexingMaps()))
      for (auto [dim, size] : llvm::enumerate(shapeOf(input)))
        if (map.getDimPosition(dim) < shape.size())
          shape[map.getDimPosition(dim)] = size;
    return shape;
  }
  if (isa<ScanOp, SortOp, TopKOp>(op)) {
    for (auto [size, own, given] : llvm::zip(shape, declared, shapeOf(op->getOperand(0))))
      size = ShapedType::isDynamic(own) ? given : own;
    return shape;
  }
  if (!isa<tensor::ConcatOp, tensor::PadOp, tensor::CastOp, tensor::BitcastOp, StrideOrderOp,
           BarrierOp, RedistributeOp, ViewAsRealOp, ViewAsComplexOp>(op)) {
    assumes = true;
    return shape;
  }
  for (auto [size, given] : llvm::zip(shape, shapeOf(op->getOperand(result.getResultNumber()))))
    size = given;
  if (auto concat = dyn_cast<tensor::ConcatOp>(op))
    for (Value input : concat.getInputs().drop_front())
      shape[concat.getDim()] += shapeOf(input)[concat.getDim()];
  if (auto pad = dyn_cast<tensor::PadOp>(op))
    for (auto [size, low, high] : llvm::zip(shape, pad.getMixedLowPad(), pad.getMixedHighPad()))
      size += sizeOf(low) + sizeOf(high);
  return shape;
}

std::optional<int64_t> FirstRank::assume(Value scalar) const {
  if (scalar.getDefiningOp<AxisIndexOp>())
    return 0;
  if (auto dim = scalar.getDefiningOp<tensor::DimOp>()) {
    Shape shape = shapeOf(dim.getSource());
    if (auto index = static_cast<size_t>(sizeOf(dim.getIndex())); index < shape.size())
      return shape[index];
  }
  auto argument = dyn_cast<BlockArgument>(scalar);
  if (!argument || argument.getOwner()->getParentOp() != local)
    return std::nullopt;
  func::FuncOp function = local;
  if (auto of = function.getArgAttrOfType<DenseI64ArrayAttr>(argument.getArgNumber(), kSizeOfAttr))
    return typicalSize(function.getArgAttrDict(of[0]), of[1]);
  if (function.getArgAttr(argument.getArgNumber(), kTypicalAttr))
    return typicalSize(function.getArgAttrDict(argument.getArgNumber()));
  return std::nullopt;
}

void FirstRank::evaluate(Block &block) {
  for (Operation &op : block) {
    isRagged |= isa<RaggedAllToAllOp>(op);
    if (isa<scf::ForOp, scf::WhileOp, scf::IfOp, StartOp>(op)) {
      // A region's tensors are as large as when they enter it first.
      ValueRange entering = op.getOperands();
      for (Region &region : op.getRegions()) {
        if (region.empty())
          continue;
        for (BlockArgument argument : region.getArguments())
          if (isDynamicTensor(argument))
            shapes.try_emplace(argument, shapeOf(entering.take_back(
                                             region.getNumArguments())[argument.getArgNumber()]));
        evaluate(region.front());
        entering = region.front().getTerminator()->getOperands();
      }
    }
    for (OpResult result : op.getResults())
      if (isDynamicTensor(result))
        shapes.try_emplace(result, inferShape(result));
  }
}

} // namespace mlir::strew
