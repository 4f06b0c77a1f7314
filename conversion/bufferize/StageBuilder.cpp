#include "conversion/bufferize/StageBuilder.h"

#include "dialect/Elements.h"
#include "dialect/analysis/Structure.h"

#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/RegionUtils.h"

namespace mlir::strew {

using host::View;
using linalg::GenericOp;

Indices loopSizesOf(GenericOp op, const Memory &memory) {
  Indices sizes(op.getNumLoops());
  for (OpOperand &operand : op->getOpOperands()) {
    for (auto [dim, expr] : llvm::enumerate(op.getMatchingIndexingMap(&operand).getResults())) {
      auto loop = dyn_cast<AffineDimExpr>(expr);
      if (!loop)
        continue;
      OpFoldResult &size = sizes[loop.getPosition()], offered = memory[operand.get()].sizes[dim];
      if (!size || isa<Attribute>(offered))
        size = offered;
    }
  }
  return sizes;
}

Point pointInSliced(Memory &memory, OffsetSizeAndStrideOpInterface slice,
                    const llvm::SmallBitVector &dropped, const Point &point, size_t loopCount) {
  Indices strides = memory.indices(slice.getMixedStrides());
  Point result;
  const LinearIndex *next = point.begin();
  for (auto [dim, offset] : llvm::enumerate(memory.indices(slice.getMixedOffsets()))) {
    result.push_back(LinearIndex::constant(offset, loopCount, memory.builder));
    if (!dropped[dim])
      result.back().addScaled(memory.builder, *next++, strides[dim]);
  }
  return result;
}

StageBuilder::StageBuilder(Memory &memory, ArrayRef<OpFoldResult> loopSizes)
    : memory(memory), loopSizes(loopSizes), identity(loopPoint(memory.builder, loopSizes)),
      inBody(memory.builder.getContext()) {
  inBody.setInsertionPointToEnd(&body);
  for (size_t loop = 0; loop < loopSizes.size(); ++loop)
    body.addArgument(inBody.getIndexType(), memory.builder.getLoc());
}

View StageBuilder::inLoops(const View &view, AffineMap map) {
  return viewAt(memory.builder, view, applyMap(memory.builder, map, identity, loopSizes.size()),
                loopSizes);
}

Value StageBuilder::read(const View &view, const Point &point) {
  View input = viewAt(memory.builder, view, point, loopSizes);
  for (auto [known, argument] : llvm::zip_equal(inputViews, inputArguments))
    if (isSamePlace(known, input))
      return argument;
  inputViews.push_back(std::move(input));
  return inputArguments.emplace_back(body.addArgument(view.element, memory.builder.getLoc()));
}

Value StageBuilder::elementAt(Value value, const Point &point) {
  const Tensor &tensor = memory[value];
  switch (tensor.kind) {
  case Tensor::Kind::Stored:
    return read(tensor.view, point);
  case Tensor::Kind::Uniform:
    return tensor.scalar;
  case Tensor::Kind::Undefined:
    return createZero(inBody, value.getLoc(), getElementTypeOrSelf(value));
  case Tensor::Kind::Fused:
    break;
  }
  for (const auto &[known, element] : computed[value])
    if (known == point)
      return element;
  Value element = computeFused(value, point);
  computed[value].emplace_back(point, element);
  return element;
}

Value StageBuilder::computeFused(Value tensor, const Point &point) {
  Operation *op = tensor.getDefiningOp();
  Value source = op->getOperand(0);
  size_t loopCount = loopSizes.size();
  if (auto generic = dyn_cast<GenericOp>(op)) {
    AffineMap toLoops =
        inverseAndBroadcastProjectedPermutation(generic.getIndexingMapsArray().back());
    Point own = applyMap(memory.builder, toLoops, point, loopCount);
    return inlineBody(generic, own, operandsAt(generic, own, /*withInits=*/true)).front();
  }
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
    return elementAt(source,
                     pointInSliced(memory, slice, slice.getDroppedDims(), point, loopCount));
  if (isa<tensor::CastOp>(op))
    return elementAt(source, point);
  AffineMap split =
      splittingMap(cast<ShapedType>(source.getType()), cast<ShapedType>(tensor.getType()));
  return elementAt(source, applyMap(memory.builder, split, point, loopCount));
}

SmallVector<Value> StageBuilder::operandsAt(GenericOp op, const Point &point, bool withInits) {
  SmallVector<Value> elements;
  for (OpOperand &operand : op->getOpOperands()) {
    if (!withInits && op.isDpsInit(&operand))
      break;
    if (op.getMatchingBlockArgument(&operand).use_empty())
      elements.emplace_back();
    else if (!isa<TensorType>(operand.get().getType()))
      elements.push_back(memory.scalars.lookup(operand.get()));
    else
      elements.push_back(
          elementAt(operand.get(), applyMap(memory.builder, op.getMatchingIndexingMap(&operand),
                                            point, loopSizes.size())));
  }
  return elements;
}

SmallVector<Value> StageBuilder::compute(GenericOp op, bool reduces) {
  SmallVector<Value> arguments = operandsAt(op, identity, /*withInits=*/!reduces);
  if (reduces)
    for (Value init : op.getDpsInits())
      accumulators.push_back(body.addArgument(getElementTypeOrSelf(init), op.getLoc()));
  llvm::append_range(arguments, accumulators);
  return inlineBody(op, identity, arguments);
}

Value StageBuilder::indexValue(const LinearIndex &index) {
  Location location = memory.builder.getLoc();
  OpFoldResult sum = index.offset;
  for (auto [loop, step] : llvm::enumerate(index.steps))
    sum = host::add(inBody, location, sum,
                    host::multiply(inBody, location, Value(body.getArgument(loop)), step));
  return host::toValue(inBody, location, sum);
}

/// The replacement of a cloned op that needs the loops or a captured tensor.
Value StageBuilder::lowerAccess(Operation *op, const Point &point) {
  OpBuilder::InsertionGuard guard(inBody);
  inBody.setInsertionPoint(op);
  if (auto index = dyn_cast<linalg::IndexOp>(op))
    return indexValue(point[index.getDim()]);
  const Tensor &tensor = memory[op->getOperand(0)];
  if (tensor.kind == Tensor::Kind::Uniform)
    return tensor.scalar;
  View view = storedView(memory, op->getOperand(0));
  gathered.push_back(view.base);
  return inBody.create<host::LoadOp>(op->getLoc(), view.element,
                                     view.create(memory.builder, op->getLoc()),
                                     op->getOperands().drop_front());
}

SmallVector<Value> StageBuilder::inlineBody(GenericOp op, const Point &point,
                                            ValueRange arguments) {
  IRMapping mapping;
  mapping.map(op.getBody()->getArguments(), arguments);
  visitUsedValuesDefinedAbove(op.getRegion(), op.getRegion(), [&](OpOperand *use) {
    if (!isa<TensorType>(use->get().getType()))
      mapping.map(use->get(), memory.scalars.lookup(use->get()));
  });
  for (Operation &inner : op.getBody()->without_terminator()) {
    Operation *clone = inBody.clone(inner, mapping);
    clone->walk([&](Operation *access) {
      if (!isa<linalg::IndexOp, tensor::ExtractOp>(access))
        return;
      Value replacement = lowerAccess(access, point);
      if (access == clone)
        mapping.map(inner.getResult(0), replacement);
      access->getResult(0).replaceAllUsesWith(replacement);
      access->erase();
    });
  }
  return llvm::map_to_vector(op.getBody()->getTerminator()->getOperands(),
                             [&](Value value) { return mapping.lookup(value); });
}

bool StageBuilder::canOverwrite(const View &output) const {
  return !llvm::is_contained(gathered, output.base) &&
         llvm::all_of(inputViews, [&](const View &input) {
           return input.base != output.base || isSamePlace(input, output);
         });
}

void StageBuilder::reserveInputs() {
  for (Value base : gathered)
    memory.reserve(base);
  for (const View &input : inputViews)
    memory.reserve(input.base);
}

void StageBuilder::finish(ArrayRef<View> outputs, ValueRange yields, llvm::SmallBitVector parallel,
                          ValueRange inits) {
  if (parallel.empty())
    parallel.resize(loopSizes.size(), true);
  SmallVector<unsigned> order, reductions;
  for (auto [loop, size] : llvm::enumerate(loopSizes)) {
    if (isZeroInteger(size) && parallel[loop])
      return;
    if (!isOneInteger(size))
      (parallel[loop] ? order : reductions).push_back(loop);
  }
  llvm::stable_sort(order, [&](unsigned a, unsigned b) {
    return estimate(outputs.front().strides[a]) > estimate(outputs.front().strides[b]);
  });
  // Accumulators need a loop, even one of a single iteration.
  bool needsLoop = reductions.empty() && !accumulators.empty();
  llvm::append_range(order, reductions);

  ImplicitLocOpBuilder &builder = memory.builder;
  auto create = [&](const View &view) {
    View ordered = selectDimensions(view, order);
    if (needsLoop) {
      ordered.sizes.push_back(builder.getIndexAttr(1));
      ordered.strides.push_back(builder.getIndexAttr(0));
    }
    return ordered.create(builder, builder.getLoc());
  };
  if (body.empty() && accumulators.empty() && yields.size() == 1 && yields == inputArguments) {
    if (!isSamePlace(inputViews.front(), outputs.front())) {
      Value source = create(inputViews.front());
      builder.create<host::CopyOp>(source, create(outputs.front()));
    }
    return;
  }

  SmallVector<Value> inputValues = llvm::map_to_vector(inputViews, create);
  host::StageOp stage = host::createKernel(builder, builder.getLoc(), inputValues,
                                           llvm::map_to_vector(outputs, create), inits,
                                           reductions.size() + needsLoop);
  inBody.create<host::YieldOp>(builder.getLoc(), yields);
  stage.getBody()->getOperations().splice(stage.getBody()->end(), body.getOperations());
  for (auto [loop, index] : llvm::zip(order, stage.getIndices()))
    body.getArgument(loop).replaceAllUsesWith(index);
  for (auto [from, to] : llvm::zip_equal(inputArguments, stage.getElements()))
    from.replaceAllUsesWith(to);
  for (auto [from, to] : llvm::zip_equal(accumulators, stage.getAccumulators()))
    from.replaceAllUsesWith(to);
}

void emitCopy(Memory &memory, const View &source, const View &target) {
  StageBuilder stage(memory, source.sizes);
  stage.finish(viewAt(memory.builder, target, stage.loops(), source.sizes),
               stage.read(source, stage.loops()));
}

void emitStore(Memory &memory, Value value, const View &target) {
  const Tensor &tensor = memory[value];
  if (tensor.kind == Tensor::Kind::Undefined)
    return;
  StageBuilder stage(memory, tensor.sizes);
  Value element = stage.elementAt(value, stage.loops());
  View output = viewAt(memory.builder, target, stage.loops(), tensor.sizes);
  if (stage.canOverwrite(output))
    return stage.finish(output, element);
  View temporary = memory.allocate(target.element, tensor.sizes);
  stage.finish(temporary, element);
  emitCopy(memory, temporary, target);
}

View storedView(Memory &memory, Value value) {
  const Tensor &tensor = memory[value];
  if (tensor.isStored())
    return tensor.view;
  View view = memory.allocate(getElementTypeOrSelf(value), tensor.sizes);
  emitStore(memory, value, view);
  return view;
}

} // namespace mlir::strew
