#include "conversion/bufferize/Converter.h"

#include "conversion/bufferize/MatrixProduct.h"
#include "conversion/fuse/Scatter.h"
#include "dialect/LocalProgram.h"
#include "dialect/RankIndexing.h"
#include "dialect/analysis/Constants.h"
#include "dialect/analysis/Structure.h"
#include "dialect/rules/Tensors.h"

#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::strew {

using host::View;
using linalg::GenericOp;
using Kind = Tensor::Kind;

static bool isScalarOp(Operation *op) {
  auto isScalar = [](Type type) { return type.isIntOrIndexOrFloat() || isa<ComplexType>(type); };
  StringRef dialect = op->getName().getDialectNamespace();
  return (dialect == "arith" || dialect == "math" || dialect == "complex" || dialect == "ub" ||
          isa<cf::AssertOp, AxisIndexOp, host::CountFlopsOp, host::OfferOp>(op)) &&
         llvm::all_of(op->getOperandTypes(), isScalar) &&
         llvm::all_of(op->getResultTypes(), isScalar);
}

static LogicalResult refuse(Operation *op) {
  return op->emitOpError("cannot be compiled: it is no op of a local program");
}

/// Calls `visit` with each use of a tensor's elements by the op or in its body.
static void forEachRead(Operation *op, function_ref<void(OpOperand &)> visit) {
  auto filter = [&](OpOperand *use) {
    if (isTensor(use->get()) && readsElements(*use))
      visit(*use);
  };
  for (OpOperand &use : op->getOpOperands())
    filter(&use);
  visitUsedValuesDefinedAbove(op->getRegions(), filter);
}

LogicalResult Converter::convert(Operation *op) {
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case([&](GenericOp generic) { return convertGeneric(generic); })
      .Case([&](scf::ForOp loop) { return convertFor(loop); })
      .Case([&](scf::WhileOp loop) { return convertWhile(loop); })
      .Case([&](scf::IfOp branch) { return convertIf(branch); })
      .Case([&](arith::ConstantOp constant) { return convertConstant(constant); })
      .Case([&](tensor::ExtractSliceOp slice) { return convertSlice(slice), success(); })
      .Case([&](tensor::InsertSliceOp insert) { return convertInsert(insert), success(); })
      .Case([&](tensor::DimOp dim) { return convertDim(dim), success(); })
      .Case([&](strew::ViewOp view) { return convertReshape(view), success(); })
      .Case<ViewAsRealOp, ViewAsComplexOp>([&](auto) { return convertComplexView(op), success(); })
      .Case([&](CollectiveOpInterface each) { return convertCollective(each), success(); })
      .Case([&](strew::ExternalOp call) { return convertExternal(call), success(); })
      .Case([&](host::TensorRoutineOp call) { return convertRoutine(call), success(); })
      .Case([&](host::PeekOp peek) { return convertPeek(peek), success(); })
      .Case([&](LocalSliceOp slice) { return convertShardedConstant(slice), success(); })
      .Case([&](tensor::EmptyOp empty) {
        memory.define(empty, {Kind::Undefined, memory.indices(empty.getMixedSizes())});
        return success();
      })
      .Case([&](tensor::CastOp cast) {
        if (View view; !reindexLazily(op, memory[cast.getSource()].sizes, view)) {
          // As a pipeline's stage knows the size of an argument that only it has.
          for (auto [size, known] : llvm::zip(view.sizes, cast.getType().getShape()))
            if (isa<BlockArgument>(cast.getSource()) && ShapedType::isStatic(known))
              size = builder.getIndexAttr(known);
          define(cast, view);
        }
        return success();
      })
      .Case([&](tensor::BitcastOp cast) {
        View view = storedView(memory, cast.getSource());
        view.element = getElementTypeOrSelf(cast.getType());
        return define(cast, view), success();
      })
      .Case([&](tensor::ExtractOp extract) {
        Value element = memory[extract.getTensor()].scalar;
        if (!element) {
          Value view = storedView(memory, extract.getTensor()).create(builder, op->getLoc());
          auto lookup = [&](Value index) { return memory.scalars.lookup(index); };
          element = builder.create<host::LoadOp>(extract.getType(), view,
                                                 llvm::map_to_vector(extract.getIndices(), lookup));
        }
        return memory.scalars.map(extract.getResult(), element), success();
      })
      .Case([&](StrideOrderOp order) {
        return define(order, densified(order.getInput(), order, order.getOrder())), success();
      })
      .Case([&](host::InFlightOp) {
        if (options.overlapsCollectives)
          builder.clone(*op);
        return success();
      })
      .Case([&](strew::BarrierOp barrier) {
        if (barrier.getPause())
          return convertPause(barrier), success();
        for (auto [input, result] : llvm::zip_equal(barrier.getInputs(), barrier.getResults())) {
          if (isTensor(input))
            define(result, storedView(memory, input));
          else
            memory.scalars.map(result, memory.scalars.lookup(input));
        }
        return builder.create<host::BarrierOp>(), success();
      })
      .Default([&](Operation *) { return convertScalar(op); });
}

/// Clones a scalar op, or else what it folds to.
static void cloneFolding(OpBuilder &builder, Operation *op, IRMapping &mapping) {
  Operation *clone = builder.clone(*op, mapping);
  SmallVector<Value> folded;
  if (op->hasTrait<OpTrait::ConstantLike>() || failed(builder.tryFold(clone, folded)) ||
      folded.empty())
    return;
  mapping.map(op->getResults(), folded);
  clone->erase();
}

LogicalResult Converter::convertScalar(Operation *op) {
  if (!isScalarOp(op))
    return refuse(op);
  cloneFolding(builder, op, memory.scalars);
  return success();
}

LogicalResult Converter::convertConstant(arith::ConstantOp op) {
  auto type = dyn_cast<RankedTensorType>(op.getType());
  if (!type)
    return convertScalar(op);
  Indices sizes = getAsIndexOpFoldResult(op.getContext(), type.getShape());
  Type element = type.getElementType();
  if (auto splat = dyn_cast<SplatElementsAttr>(op.getValue());
      splat && (element.isSignlessIntOrIndexOrFloat() || isa<ComplexType>(element))) {
    Attribute value = splat.getSplatValue<Attribute>();
    Value scalar = isa<ComplexType>(element)
                       ? Value(builder.create<complex::ConstantOp>(element, cast<ArrayAttr>(value)))
                       : builder.create<arith::ConstantOp>(cast<TypedAttr>(value));
    memory.define(op, {Kind::Uniform, sizes, {}, scalar});
    return success();
  }
  if (!isa<DenseIntOrFPElementsAttr, DenseResourceElementsAttr>(op.getValue()))
    return op.emitOpError("cannot be compiled: its value is neither dense nor a dense_resource");
  Value base = builder.create<host::ConstantOp>(cast<ElementsAttr>(op.getValue()), nullptr);
  define(op, memory.denseView(base, element, sizes));
  return success();
}

void Converter::convertShardedConstant(LocalSliceOp op) {
  auto piece = builder.create<host::ConstantOp>(
      cast<ElementsAttr>(getShardedConstant(op).getValue()), op.getTo());
  Mesh mesh = getMesh(op, op.getTo().getMesh());
  RankIndexing indexing(builder, op.getLoc(), op.getTo().getMesh(), mesh);
  Indices sizes =
      indexing.localShape(op.getTo().resolve(mesh, op.getShape()), memory[op.getInput()].sizes);
  define(op, memory.denseView(piece, op.getType().getElementType(), sizes));
}

void Converter::convertDim(tensor::DimOp op) {
  const Indices &sizes = memory[op.getSource()].sizes;
  OpFoldResult dim = memory.index(op.getIndex());
  Value size = host::toValue(builder, op.getLoc(), builder.getIndexAttr(0));
  for (auto [number, each] : llvm::enumerate(sizes)) {
    Value matches = builder.createOrFold<arith::CmpIOp>(
        arith::CmpIPredicate::eq, host::toValue(builder, op.getLoc(), dim),
        host::toValue(builder, op.getLoc(), builder.getIndexAttr(number)));
    size = builder.createOrFold<arith::SelectOp>(matches, host::toValue(builder, op.getLoc(), each),
                                                 size);
  }
  memory.scalars.map(op.getResult(), size);
}

void Converter::defineFused(Operation *op, ArrayRef<OpFoldResult> sizes) {
  Tensor tensor{Kind::Fused, Indices(sizes)};
  forEachRead(op, [&](OpOperand &use) {
    for (Value base : memory[use.get()].reads)
      if (!llvm::is_contained(tensor.reads, base))
        tensor.reads.push_back(base);
  });
  memory.define(op->getResult(0), std::move(tensor));
}

bool Converter::reindexLazily(Operation *op, ArrayRef<OpFoldResult> sizes, View &stored) {
  const Tensor &source = memory[op->getOperand(0)];
  if (source.kind == Kind::Uniform || source.kind == Kind::Undefined) {
    memory.define(op->getResult(0), {source.kind, Indices(sizes), {}, source.scalar});
    return true;
  }
  if (source.kind == Kind::Fused && op->hasAttr(kFusedAttr)) {
    defineFused(op, sizes);
    return true;
  }
  stored = storedView(memory, op->getOperand(0));
  return false;
}

static Indices keptSizes(const Memory &memory, OffsetSizeAndStrideOpInterface slice,
                         const llvm::SmallBitVector &dropped) {
  Indices kept;
  for (auto [dim, size] : llvm::enumerate(slice.getMixedSizes()))
    if (!dropped[dim])
      kept.push_back(memory.index(size));
  return kept;
}

static View sliceOf(Memory &memory, const View &whole, OffsetSizeAndStrideOpInterface slice,
                    const llvm::SmallBitVector &dropped) {
  Indices sizes = keptSizes(memory, slice, dropped);
  Point point = loopPoint(memory.builder, sizes);
  return viewAt(memory.builder, whole, pointInSliced(memory, slice, dropped, point, sizes.size()),
                sizes);
}

void Converter::convertSlice(tensor::ExtractSliceOp op) {
  View whole;
  if (reindexLazily(op, keptSizes(memory, op, op.getDroppedDims()), whole))
    return;
  View part = sliceOf(memory, whole, op, op.getDroppedDims());
  // The runtime takes no negative strides.
  if (llvm::any_of(op.getStaticStrides(), [](int64_t stride) { return stride < 0; })) {
    View copy = destinations.place(op, part.sizes);
    if (copy.base == part.base)
      copy = memory.allocate(part.element, part.sizes);
    emitCopy(memory, part, copy);
    part = copy;
  }
  define(op, part);
}

/// The view of a tensor, or of the stored ones of its shape from which a fused op computes it.
static SmallVector<View> storedViewsIn(const Memory &memory, Value tensor, int depth = 0) {
  constexpr int kDeepest = 4;
  if (memory[tensor].isStored())
    return {memory[tensor].view};
  SmallVector<View> views;
  auto op = tensor.getDefiningOp<GenericOp>();
  if (op && memory[tensor].kind == Kind::Fused && depth < kDeepest)
    for (OpOperand *input : op.getDpsInputOperands())
      if (isTensor(input->get()) && readsElements(*input) &&
          op.getMatchingIndexingMap(input) == op.getIndexingMapsArray().back())
        views.append(storedViewsIn(memory, input->get(), depth + 1));
  return views;
}

void Converter::convertInsert(tensor::InsertSliceOp op) {
  const Tensor &whole = memory[op.getDest()];
  // In place, the update itself is checked against what it reads.
  if (!whole.isStored() || !memory.isFree(whole.view))
    memory.reserve(memory[op.getSource()]);
  View target = placeUpdate(op.getDest(), op, storedViewsIn(memory, op.getSource()));
  emitStore(memory, op.getDest(), target);
  emitStore(memory, op.getSource(), sliceOf(memory, target, op, op.getDroppedDims()));
  define(op, target);
}

View Converter::densified(Value value, Value result, ArrayRef<int64_t> order) {
  const Tensor &tensor = memory[value];
  if (tensor.isStored() && isDense(tensor.view, order))
    return tensor.view;
  std::optional<View> target = result ? destinations.find(result, tensor.sizes) : std::nullopt;
  if (!target || !memory.isFree(*target) || !isDense(*target, order))
    target = memory.allocate(getElementTypeOrSelf(value), tensor.sizes, order);
  emitStore(memory, value, *target);
  return *target;
}

void Converter::convertReshape(strew::ViewOp op) {
  Indices sizes = *reshapedSizes(memory, op, memory[op.getInput()].sizes);
  View source;
  if (reindexLazily(op, sizes, source))
    return;
  if (std::optional<View> view = reshape(builder, source, sizes))
    return define(op, *view);
  memory.reserve(source.base);
  View target = destinations.place(op, sizes);
  std::optional<View> reshaped = reshape(builder, target, source.sizes);
  if (!reshaped) {
    target = memory.allocate(source.element, sizes);
    reshaped = reshape(builder, target, source.sizes);
  }
  emitCopy(memory, source, *reshaped);
  define(op, target);
}

void Converter::convertComplexView(Operation *op) {
  Value input = op->getOperand(0), result = op->getResult(0);
  OpFoldResult two = builder.getIndexAttr(2);
  View view = storedView(memory, input);
  if (isa<ViewAsRealOp>(op)) {
    for (OpFoldResult &number :
         llvm::concat<OpFoldResult>(view.strides, MutableArrayRef(view.offset)))
      number = host::multiply(builder, op->getLoc(), number, two);
    view.sizes.push_back(two);
    view.strides.push_back(builder.getIndexAttr(1));
    view.element = getElementTypeOrSelf(result);
    return define(result, view);
  }
  if (!isDense(view) || !isZeroInteger(view.offset)) {
    View copy = memory.allocate(view.element, view.sizes);
    emitCopy(memory, view, copy);
    view = copy;
  }
  define(result, memory.denseView(view.base, getElementTypeOrSelf(result),
                                  ArrayRef(view.sizes).drop_back()));
}

/// The sizes of a collective's result on this rank.
static Indices targetSizes(ImplicitLocOpBuilder &builder, CollectiveOpInterface op,
                           ValueRange globalSizes) {
  auto type = cast<ShapedType>(op->getResult(0).getType());
  if (type.hasStaticShape())
    return getAsIndexOpFoldResult(op.getContext(), type.getShape());
  Transfer transfer = getTransfer(op);
  Mesh mesh = getMesh(op, op.getTo().getMesh());
  RankIndexing indexing(builder, op.getLoc(), op.getTo().getMesh(), mesh);
  ValueRange own = globalSizes.take_front(llvm::count(op.getShape(), ShapedType::kDynamic));
  Indices sizes = indexing.localShape(transfer.to, getMixedValues(op.getShape(), own, builder));
  for (auto [size, window] : llvm::zip(sizes, transfer.windows)) {
    IndexValue count = indexing.at(size), one(1);
    IndexValue widened = (count - one) * IndexValue(window.stride) + IndexValue(window.extent);
    size = (widened * minOf(count, one)).get(builder);
  }
  return sizes;
}

void Converter::convertCollective(CollectiveOpInterface op) {
  Value result = op->getResult(0);
  SmallVector<Value> globalSizes =
      llvm::map_to_vector(op.getSizes(), [&](Value size) { return memory.scalars.lookup(size); });
  SmallVector<View> sources;
  for (Value input : op.getInputs())
    // The runtime reads a ragged one's runs, which come second, as they lie.
    sources.push_back(options.denseCollectives || (isa<RaggedAllToAllOp>(*op) && !sources.empty())
                          ? densified(input, {})
                          : storedView(memory, input));

  bool reducesAll = isa<AllReduceOp>(*op);
  View target = sources.front();
  auto ragged = dyn_cast<RaggedAllToAllOp>(*op);
  Indices sizes = reducesAll || ragged ? target.sizes : targetSizes(builder, op, globalSizes);
  if (ragged)
    sizes.front() = getAsOpFoldResult(memory.scalars.lookup(ragged.getRows()));
  std::optional<View> wanted = destinations.find(result, sizes);
  bool isInPlace = reducesAll && memory.isFree(target);
  for (const View &source : sources)
    memory.reserve(source.base);
  if (wanted && memory.isFree(*wanted) && (!options.denseCollectives || isDense(*wanted)))
    target = *wanted;
  else if (!isInPlace)
    target = memory.allocate(target.element, sizes);

  auto create = [&](const View &view) { return view.create(builder, op.getLoc()); };
  SmallVector<Value> sourceValues = llvm::map_to_vector(sources, create);
  builder.create<host::CollectiveOp>(sourceValues, create(target), globalSizes,
                                     builder.getStringAttr(op->getName().stripDialect()),
                                     cast<DictionaryAttr>(op->getPropertiesAsAttribute()));
  define(result, target);
}

View Converter::placeUpdate(Value init, Value result, ArrayRef<View> sources) {
  const Tensor &tensor = memory[init];
  if (!tensor.isStored() || !memory.isFree(tensor.view))
    return destinations.place(result, tensor.sizes, sources);
  memory.reserve(tensor.view.base);
  return tensor.view;
}

void Converter::reserveAllBut(Operation *op, OpOperand *updated) {
  forEachRead(op, [&](OpOperand &use) {
    if (&use != updated)
      memory.reserve(memory[use.get()]);
  });
}

LogicalResult Converter::convertGeneric(GenericOp op) {
  WalkResult checked = op.getBody()->walk([](Operation *inner) {
    bool isLegal =
        isa<linalg::IndexOp, linalg::YieldOp, tensor::ExtractOp>(inner) ||
        (isa<scf::IfOp, scf::ForOp, scf::WhileOp, scf::YieldOp, scf::ConditionOp>(inner) &&
         llvm::none_of(inner->getOperands(), isTensor));
    return WalkResult(isLegal || isScalarOp(inner) ? success() : refuse(inner));
  });
  if (checked.wasInterrupted())
    return failure();
  if (op.getNumResults() == 0)
    return op.hasPureTensorSemantics() && isMemoryEffectFree(op) ? success() : refuse(op);
  for (OpOperand &use : op->getOpOperands())
    if ((op.isDpsInit(&use) || readsElements(use)) && !isLinear(op.getMatchingIndexingMap(&use)))
      return op.emitOpError("cannot be compiled: the map of an ")
             << (op.isDpsInit(&use) ? "output" : "input") << " divides";

  // The strides of an empty tensor may be zero, which no matrix has.
  if (isBlasProduct(op, options) && !llvm::is_contained(op.getStaticLoopRanges(), 0))
    convertProduct(op);
  else if (!isPointwise(op))
    convertReduction(op);
  else if (!foldUniform(op))
    convertPointwise(op);
  return success();
}

/// Computes once, on the host, what is the same for every element.
bool Converter::foldUniform(GenericOp op) {
  IRMapping mapping;
  for (OpOperand &use : op->getOpOperands()) {
    Value scalar =
        isTensor(use.get()) ? memory[use.get()].scalar : memory.scalars.lookup(use.get());
    if (!scalar && readsElements(use))
      return false;
    mapping.map(op.getMatchingBlockArgument(&use), scalar);
  }
  if (!llvm::all_of(op.getBody()->without_terminator(),
                    [](Operation &inner) { return isScalarOp(&inner) && isPure(&inner); }))
    return false;
  visitUsedValuesDefinedAbove(op.getRegion(), op.getRegion(), [&](OpOperand *use) {
    mapping.map(use->get(), memory.scalars.lookup(use->get()));
  });
  for (Operation &inner : op.getBody()->without_terminator())
    cloneFolding(builder, &inner, mapping);
  for (auto [result, init, yielded] :
       llvm::zip_equal(op.getResults(), op.getOutputs(), op.getBody()->back().getOperands()))
    memory.define(result, {Kind::Uniform, memory[init].sizes, {}, mapping.lookup(yielded)});
  return true;
}

/// The stage's inputs, with their strides along the dimensions of an output.
static SmallVector<View> inputsAlong(StageBuilder &stage, AffineMap output) {
  SmallVector<View> views;
  if (!output.isProjectedPermutation())
    return views;
  for (const View &input : stage.inputs())
    views.emplace_back(input).strides = applyPermutationMap<OpFoldResult>(output, input.strides);
  return views;
}

/// A temporary that the stage reads for the last time, and that has exactly the output's layout.
static std::optional<View> dyingInput(Memory &memory, StageBuilder &stage, Type element,
                                      ArrayRef<OpFoldResult> sizes, AffineMap map) {
  const SmallVector<int64_t> order = memory.orderLike(inputsAlong(stage, map), sizes);
  for (const View &input : stage.inputs()) {
    auto alloc = input.base.getDefiningOp<host::AllocOp>();
    if (!alloc || input.element != element || !memory.isFree(input))
      continue;
    Indices bytes(sizes);
    bytes.push_back(memory.builder.getIndexAttr(host::byteSize(element)));
    View whole = memory.denseView(input.base, element, sizes, order);
    if (areEqualProducts(bytes, OpFoldResult(alloc.getBytes())) &&
        stage.canOverwrite(stage.inLoops(whole, map)))
      return whole;
  }
  return std::nullopt;
}

void Converter::convertPointwise(GenericOp op) {
  const Indices &firstSizes = memory[op.getOutputs().front()].sizes;
  if (OpOperand *viewed = viewedOperand(op); viewed && memory[viewed->get()].isStored()) {
    AffineMap map = op.getMatchingIndexingMap(viewed).compose(
        inverseAndBroadcastProjectedPermutation(op.getIndexingMapsArray().back()));
    const Tensor &source = memory[viewed->get()];
    // The source's own sizes keep strides comparable.
    Indices sizes = firstSizes;
    for (auto [expr, size] : llvm::zip_equal(map.getResults(), source.sizes))
      if (auto dim = dyn_cast<AffineDimExpr>(expr))
        sizes[dim.getPosition()] = size;
    Point point = applyMap(builder, map, loopPoint(builder, sizes), sizes.size());
    return define(op.getResult(0), viewAt(builder, source.view, point, sizes));
  }
  Indices loopSizes = loopSizesOf(op, memory);
  auto sizesOf = [&](OpOperand &init) {
    return llvm::map_to_vector(op.getMatchingIndexingMap(&init).getResults(), [&](AffineExpr expr) {
      auto loop = dyn_cast<AffineDimExpr>(expr);
      return loop ? loopSizes[loop.getPosition()] : OpFoldResult(builder.getIndexAttr(1));
    });
  };
  if (op->hasAttr(kFusedAttr))
    return defineFused(op, sizesOf(op.getDpsInitsMutable()[0]));

  StageBuilder stage(memory, loopSizes);
  SmallVector<Value> yields = stage.compute(op, /*reduces=*/false);
  SmallVector<View> outputs;
  for (auto [result, init] : llvm::zip_equal(op.getResults(), op.getDpsInitsMutable())) {
    AffineMap map = op.getMatchingIndexingMap(&init);
    Type element = getElementTypeOrSelf(result);
    Indices sizes = sizesOf(init);
    std::optional<View> target = destinations.find(result, sizes);
    if (!target || !memory.isFree(*target) || !stage.canOverwrite(stage.inLoops(*target, map)))
      target = dyingInput(memory, stage, element, sizes, map);
    if (!target)
      target = memory.allocateLike(inputsAlong(stage, map), element, sizes);
    memory.reserve(target->base);
    outputs.push_back(stage.inLoops(*target, map));
    define(result, *target);
  }
  stage.finish(outputs, yields);
}

void Converter::convertReduction(GenericOp op) {
  StageBuilder stage(memory, loopSizesOf(op, memory));
  SmallVector<Value> yields = stage.compute(op, /*reduces=*/true);
  stage.reserveInputs();
  SmallVector<Value> inits =
      llvm::map_to_vector(op.getOutputs(), [&](Value init) { return memory[init].scalar; });
  if (scatters(op) || isMarkedScatter(op) || llvm::is_contained(inits, Value()))
    inits.clear();
  // One output's start must not overwrite another's.
  if (op.getNumResults() > 1)
    reserveAllBut(op, nullptr);

  SmallVector<View> outputs;
  for (auto [result, init] : llvm::zip_equal(op.getResults(), op.getDpsInitsMutable())) {
    View target =
        placeUpdate(init.get(), result, inputsAlong(stage, op.getMatchingIndexingMap(&init)));
    if (inits.empty())
      emitStore(memory, init.get(), target);
    outputs.push_back(stage.inLoops(target, op.getMatchingIndexingMap(&init)));
    define(result, target);
  }
  stage.finish(outputs, yields, parallelLoops(op), inits);
}

static bool isZero(Value scalar) {
  if (auto complex = scalar.getDefiningOp<complex::ConstantOp>())
    return llvm::all_of(complex.getValue().getAsValueRange<FloatAttr>(),
                        [](const APFloat &part) { return part.isZero(); });
  return matchPattern(scalar, m_AnyZeroFloat()) || matchPattern(scalar, m_Zero());
}

void Converter::convertProduct(GenericOp op) {
  OpOperand &init = op.getDpsInitsMutable()[0];
  const Tensor &start = memory[init.get()];
  reserveAllBut(op, &init);
  bool accumulates = start.kind != Kind::Undefined && !(start.scalar && isZero(start.scalar));
  define(op.getResult(0),
         emitProduct(memory, op, placeUpdate(init.get(), op.getResult(0)), accumulates));
}

} // namespace mlir::strew
