// A tensor that a loop carries stays in one buffer. One that leaves a region with sizes that only
// the region knows is passed as a pointer and those sizes.

#include "conversion/bufferize/Converter.h"

#include "dialect/Late.h"
#include "dialect/LocalProgram.h"
#include "dialect/RankIndexing.h"
#include "dialect/rules/Tensors.h"

#include "mlir/IR/TypeUtilities.h"

namespace mlir::strew {

using host::View;

static ArrayRef<int64_t> strideOrderOf(Attribute attribute) {
  auto order = dyn_cast_or_null<DenseI64ArrayAttr>(attribute);
  return order ? order.asArrayRef() : ArrayRef<int64_t>();
}

static SmallVector<OpOperand *> tensorOperands(Operation *op) {
  SmallVector<OpOperand *> operands;
  for (OpOperand &operand : op->getOpOperands())
    if (isTensor(operand.get()))
      operands.push_back(&operand);
  return operands;
}

static SmallVector<Value> scalarsOf(const Memory &memory, ValueRange values) {
  SmallVector<Value> scalars;
  for (Value value : values)
    if (!isTensor(value))
      scalars.push_back(memory.scalars.lookup(value));
  return scalars;
}

static ArrayAttr argumentAttributes(func::FuncOp function) {
  auto withName = [&](BlockArgument argument) -> Attribute {
    NamedAttrList attributes(function.getArgAttrDict(argument.getArgNumber()));
    if (auto named = dyn_cast<NameLoc>(argument.getLoc()))
      attributes.set(host::kNameAttr, named.getName());
    return attributes.getDictionary(function.getContext());
  };
  return ArrayAttr::get(function.getContext(),
                        llvm::map_to_vector(function.getArguments(), withName));
}

static ArrayAttr resultAttributes(func::FuncOp function) {
  if (ArrayAttr given = function.getAllResultAttrs())
    return given;
  Builder builder(function);
  return builder.getArrayAttr(
      SmallVector<Attribute>(function.getNumResults(), builder.getDictionaryAttr({})));
}

FailureOr<host::EntryOp> Converter::createEntry(func::FuncOp function, const HostOptions &options) {
  // Only a conversion shows which results share their memory with a value that lives on.
  for (DenseSet<unsigned> reread;;) {
    const size_t known = reread.size();
    FailureOr<host::EntryOp> entry = Converter(function, options, reread).run();
    if (failed(entry) || reread.size() == known)
      return entry;
    entry->erase();
  }
}

FailureOr<host::EntryOp> Converter::run() {
  auto entry = builder.create<host::EntryOp>(
      function.getSymNameAttr(), function->getAttrOfType<FlatSymbolRefAttr>(kPartitionedAttr),
      TypeAttr::get(function.getFunctionType()), argumentAttributes(function),
      resultAttributes(function));
  builder.setInsertionPointToEnd(&entry.getBodyRegion().emplaceBlock());
  bindArguments();
  auto barriers = function.getOps<strew::BarrierOp>();
  auto pause = llvm::find_if(barriers, [](strew::BarrierOp op) { return op.getPause(); });
  bindResults(pause == barriers.end() ? nullptr : *pause);
  if (failed(convertBlock(function.front()))) {
    entry.erase();
    return failure();
  }
  convertReturn(cast<func::ReturnOp>(function.front().getTerminator()));
  return entry;
}

void Converter::bindArguments() {
  Mesh mesh = getMesh(function);
  RankIndexing indexing(builder, function.getLoc(),
                        function->getAttrOfType<FlatSymbolRefAttr>(kPartitionedAttr), mesh);
  DenseMap<std::pair<int64_t, int64_t>, Value> globalSizes;
  auto globalSize = [&](int64_t number, int64_t dim) {
    Value &size = globalSizes[{number, dim}];
    return size ? size : size = builder.create<host::GlobalSizeOp>(number, dim);
  };
  for (BlockArgument argument : function.getArguments()) {
    unsigned number = argument.getArgNumber();
    if (auto of = function.getArgAttrOfType<DenseI64ArrayAttr>(number, kSizeOfAttr)) {
      memory.scalars.map(argument, globalSize(of[0], of[1]));
      continue;
    }
    auto type = dyn_cast<RankedTensorType>(argument.getType());
    if (!type) {
      memory.scalars.map(argument,
                         Value(builder.create<host::ScalarArgumentOp>(argument.getType(), number)));
      continue;
    }
    Indices sizes = getAsIndexOpFoldResult(builder.getContext(), type.getShape());
    if (!type.hasStaticShape()) {
      ArrayRef<int64_t> shape =
          cast<ShapedType>(function.getArgAttrOfType<TypeAttr>(number, kGlobalTypeAttr).getValue())
              .getShape();
      Sharding sharding =
          function.getArgAttrOfType<ShardingAttr>(number, kShardingAttr).resolve(mesh, shape);
      for (auto [dim, size] : llvm::enumerate(shape))
        if (type.isDynamicDim(dim))
          sizes[dim] =
              indexing.localSize(sharding, dim,
                                 ShapedType::isDynamic(size) ? OpFoldResult(globalSize(number, dim))
                                                             : builder.getIndexAttr(size));
    }
    define(argument,
           memory.denseView(builder.create<host::ArgumentOp>(number), type.getElementType(), sizes,
                            strideOrderOf(function.getArgAttr(number, kStrideOrderAttr))));
  }
}

void Converter::bindResult(unsigned number, OpOperand &operand) {
  Destinations::Slot slot;
  if (auto alias = function.getResultAttrOfType<IntegerAttr>(number, kAliasAttr)) {
    slot.view = memory[function.getArgument(alias.getInt())].view;
    slot.base = slot.view->base;
  } else {
    slot.base = builder.create<host::ResultOp>(number);
    slot.order = llvm::to_vector(strideOrderOf(function.getResultAttr(number, kStrideOrderAttr)));
  }
  memory.markWritable(slot.base);
  destinations.assign(operand, std::move(slot));
}

/// The number of the function's result that an operand of the pause becomes.
static unsigned resultOfPause(OpOperand &operand) {
  return operand.getOwner()->getResult(operand.getOperandNumber()).use_begin()->getOperandNumber();
}

/// The operands of the return that no pause has passed on.
static SmallVector<OpOperand *> remainingResults(func::FuncOp function) {
  return llvm::filter_to_vector(tensorOperands(function.front().getTerminator()),
                                [](OpOperand *operand) {
                                  auto barrier = operand->get().getDefiningOp<strew::BarrierOp>();
                                  return !barrier || !barrier.getPause();
                                });
}

void Converter::bindResults(strew::BarrierOp pause) {
  for (OpOperand *operand : pause ? tensorOperands(pause) : remainingResults(function))
    if (!pause || !rereadResults.contains(resultOfPause(*operand)))
      bindResult(pause ? resultOfPause(*operand) : operand->getOperandNumber(), *operand);
}

void Converter::convertPause(strew::BarrierOp pause) {
  SmallVector<OpOperand *> tensors = tensorOperands(pause);
  for (OpOperand *operand : tensors)
    if (rereadResults.contains(resultOfPause(*operand)))
      bindResult(resultOfPause(*operand), *operand);
  fillSlots(tensors);
  for (OpOperand &operand : pause->getOpOperands()) {
    const unsigned number = resultOfPause(operand);
    if (!isTensor(operand.get())) {
      builder.create<host::ScalarResultOp>(number, memory.scalars.lookup(operand.get()));
      continue;
    }
    const Value buffer = destinations.slotOf(operand, memory[operand.get()].sizes).base;
    if (memory.isReadLater(buffer))
      rereadResults.insert(number);
    memory.markReadOnly(buffer);
  }
  builder.create<host::PauseOp>();
  hasPaused = true;
  bindResults(nullptr);
}

void Converter::convertReturn(func::ReturnOp op) {
  fillSlots(remainingResults(function));
  SmallVector<Value> sizes;
  for (auto [number, value] : llvm::enumerate(op.getOperands())) {
    if (function.getResultAttr(number, kSizeOfAttr))
      sizes.push_back(memory.scalars.lookup(value));
    else if (!isTensor(value) && !hasPaused)
      builder.create<host::ScalarResultOp>(number, memory.scalars.lookup(value));
  }
  builder.create<host::ReturnOp>(sizes);
}

LogicalResult Converter::convertBlock(Block &block) {
  for (Operation &op : block) {
    memory.now = memory.moments.start(&op);
    builder.setLoc(op.getLoc());
    if (&op != block.getTerminator() && failed(convert(&op)))
      return failure();
  }
  return success();
}

void Converter::fillSlots(ArrayRef<OpOperand *> operands) {
  struct Move {
    Value value;
    View target;
    std::optional<View> saved;
  };
  std::vector<Move> moves;
  DenseSet<Value> written;
  for (OpOperand *operand : operands) {
    if (destinations.isFilled(*operand))
      continue;
    const Tensor &tensor = memory[operand->get()];
    View target = destinations.slotOf(*operand, tensor.sizes);
    if (tensor.isStored() && isSamePlace(tensor.view, target))
      continue;
    moves.push_back({operand->get(), target, std::nullopt});
    written.insert(target.base);
  }
  for (Move &move : moves) {
    const Tensor &tensor = memory[move.value];
    auto isOverwritten = [&](Value base) { return written.contains(base); };
    if (llvm::any_of(tensor.reads, isOverwritten)) {
      move.saved = memory.allocate(move.target.element, tensor.sizes);
      emitStore(memory, move.value, *move.saved);
    }
  }
  for (const Move &move : moves) {
    if (move.saved)
      emitCopy(memory, *move.saved, move.target);
    else
      emitStore(memory, move.value, move.target);
  }
}

/// A buffer that the loop alone uses for each tensor, holding its first value. `results` has, if it
/// is not empty, what each becomes after the loop.
SmallVector<View> Converter::carry(ValueRange inits, ValueRange results) {
  DenseMap<Value, int> readers;
  for (Value init : llvm::make_filter_range(inits, isTensor))
    for (Value base : memory[init].reads)
      if (++readers[base] > 1)
        memory.reserve(base);

  SmallVector<View> carried;
  for (auto [number, init] : llvm::enumerate(inits)) {
    if (!isTensor(init))
      continue;
    const Tensor &tensor = memory[init];
    bool isTaken = tensor.isStored() && memory.isFree(tensor.view);
    std::optional<View> view = isTaken ? std::optional(tensor.view) : std::nullopt;
    if (!view && !results.empty())
      view = destinations.find(results[number], tensor.sizes);
    if (!isTaken && (!view || !memory.isFree(*view) || readers.contains(view->base)))
      view = memory.allocate(getElementTypeOrSelf(init), tensor.sizes);
    memory.reserve(view->base);
    emitStore(memory, init, *view);
    carried.push_back(*view);
  }
  return carried;
}

void Converter::bindCarried(ValueRange values, ValueRange scalars, ArrayRef<View> carried) {
  auto scalar = scalars.begin();
  const View *view = carried.begin();
  for (Value value : values) {
    if (isTensor(value))
      define(value, *view++);
    else
      memory.scalars.map(value, *scalar++);
  }
}

static void assignSlots(Destinations &destinations, ArrayRef<OpOperand *> operands,
                        ArrayRef<View> views) {
  for (auto [operand, view] : llvm::zip_equal(operands, views))
    destinations.assign(*operand, {view.base, view, {}});
}

LogicalResult Converter::convertFor(scf::ForOp op) {
  SmallVector<View> carried = carry(op.getInitArgs(), op.getResults());
  SmallVector<Value> operands = scalarsOf(memory, op->getOperands());
  auto loop = builder.create<scf::ForOp>(operands[0], operands[1], operands[2],
                                         ValueRange(operands).drop_front(3),
                                         [](OpBuilder &, Location, Value, ValueRange) {});
  Operation *yield = op.getBody()->getTerminator();
  builder.setInsertionPointToEnd(loop.getBody());
  bindCarried(op.getBody()->getArguments(), loop.getBody()->getArguments(), carried);
  assignSlots(destinations, tensorOperands(yield), carried);
  if (failed(convertBlock(*op.getBody())))
    return failure();
  fillSlots(tensorOperands(yield));
  builder.create<scf::YieldOp>(scalarsOf(memory, yield->getOperands()));

  builder.setInsertionPointAfter(loop);
  memory.now = memory.moments.end(op);
  bindCarried(op.getResults(), loop.getResults(), carried);
  return success();
}

void Converter::pack(Value value, SmallVectorImpl<Value> &scalars) {
  if (!isTensor(value))
    return scalars.push_back(memory.scalars.lookup(value));
  const Tensor &tensor = memory[value];
  View copy = memory.allocate(getElementTypeOrSelf(value), tensor.sizes);
  emitStore(memory, value, copy);
  scalars.push_back(copy.base);
  for (auto [dim, size] : llvm::enumerate(tensor.sizes))
    if (cast<ShapedType>(value.getType()).isDynamicDim(dim))
      scalars.push_back(host::toValue(builder, builder.getLoc(), size));
}

/// Takes what `pack` added off the front of `scalars`.
void Converter::unpack(Value value, ValueRange &scalars) {
  if (!isTensor(value)) {
    memory.scalars.map(value, scalars.front());
    scalars = scalars.drop_front();
    return;
  }
  auto type = cast<ShapedType>(value.getType());
  size_t count = type.getNumDynamicDims();
  Indices sizes = getMixedValues(type.getShape(), scalars.slice(1, count), builder);
  define(value, memory.denseView(scalars.front(), type.getElementType(), sizes));
  scalars = scalars.drop_front(1 + count);
}

static void appendPackedTypes(Value value, SmallVectorImpl<Type> &types) {
  auto type = dyn_cast<ShapedType>(value.getType());
  if (!type)
    return types.push_back(value.getType());
  types.push_back(host::pointerType(type.getContext()));
  types.append(type.getNumDynamicDims(), IndexType::get(type.getContext()));
}

LogicalResult Converter::convertWhile(scf::WhileOp op) {
  SmallVector<View> carried = carry(op.getInits(), {});
  // A tensor that the condition passes on as it came stays in its buffer.
  ValueRange passed = op.getConditionOp().getArgs();
  auto staysPut = [&](Value value) {
    return isTensor(value) && llvm::is_contained(op.getBeforeArguments(), value);
  };
  SmallVector<Type> types;
  for (Value value : passed)
    if (!staysPut(value))
      appendPackedTypes(value, types);
  auto receive = [&](ValueRange values, ValueRange scalars) {
    for (auto [value, source] : llvm::zip_equal(values, passed)) {
      if (staysPut(source))
        define(value, memory[source].view);
      else
        unpack(value, scalars);
    }
  };

  auto noBody = [](OpBuilder &, Location, ValueRange) {};
  auto loop = builder.create<scf::WhileOp>(types, scalarsOf(memory, op.getInits()), noBody, noBody);
  builder.setInsertionPointToEnd(loop.getBeforeBody());
  bindCarried(op.getBeforeArguments(), loop.getBeforeArguments(), carried);
  if (failed(convertBlock(*op.getBeforeBody())))
    return failure();
  SmallVector<Value> scalars;
  for (Value value : passed)
    if (!staysPut(value))
      pack(value, scalars);
  builder.create<scf::ConditionOp>(memory.scalars.lookup(op.getConditionOp().getCondition()),
                                   scalars);

  builder.setInsertionPointToEnd(loop.getAfterBody());
  receive(op.getAfterArguments(), loop.getAfterArguments());
  assignSlots(destinations, tensorOperands(op.getYieldOp()), carried);
  if (failed(convertBlock(*op.getAfterBody())))
    return failure();
  fillSlots(tensorOperands(op.getYieldOp()));
  builder.create<scf::YieldOp>(scalarsOf(memory, op.getYieldOp().getOperands()));

  builder.setInsertionPointAfter(loop);
  memory.now = memory.moments.end(op);
  receive(op.getResults(), loop.getResults());
  return success();
}

/// Whether the branch gives all the function's tensors, and nothing follows it.
static bool endsFunction(scf::IfOp op) {
  Operation *end = op->getNextNode();
  auto outer = dyn_cast<scf::IfOp>(op->getParentOp());
  return end == op->getBlock()->getTerminator() &&
         llvm::equal(end->getOperands(), op.getResults()) &&
         (outer ? endsFunction(outer) : isa<func::ReturnOp>(end));
}

LogicalResult Converter::convertIf(scf::IfOp op) {
  // Its branches then write the results themselves, whatever their sizes.
  const bool isLast = endsFunction(op);
  int64_t end = memory.moments.end(op);
  // Indexed like the results. Only tensors of static shape have one.
  SmallVector<std::optional<View>> targets;
  SmallVector<Type> types;
  for (Value result : op.getResults()) {
    auto type = dyn_cast<ShapedType>(result.getType());
    std::optional<View> &target = targets.emplace_back();
    if (type && isLast)
      continue;
    if (!type || !type.hasStaticShape()) {
      appendPackedTypes(result, types);
      continue;
    }
    Indices sizes = getAsIndexOpFoldResult(op.getContext(), type.getShape());
    target = destinations.find(result, sizes);
    if (!target || !memory.isFree(*target, end))
      target = memory.allocate(type.getElementType(), sizes);
    memory.reserve(target->base);
  }

  auto branch = builder.create<scf::IfOp>(types, memory.scalars.lookup(op.getCondition()),
                                          /*addThenBlock=*/true, !op.getElseRegion().empty());
  for (Region *region : Moments::orderedRegions(op)) {
    if (region->empty())
      continue;
    Operation *yield = region->front().getTerminator();
    SmallVector<OpOperand *> slotted;
    for (auto [operand, target] : llvm::zip_equal(yield->getOpOperands(), targets)) {
      if (target) {
        slotted.push_back(&operand);
        destinations.assign(operand, {target->base, target, {}});
      } else if (isLast && isTensor(operand.get())) {
        slotted.push_back(&operand);
        destinations.passOn(op->getNextNode()->getOpOperand(operand.getOperandNumber()), operand);
      }
    }
    builder.setInsertionPointToEnd(&branch->getRegion(region->getRegionNumber()).front());
    if (failed(convertBlock(region->front())))
      return failure();
    SmallVector<Value> scalars;
    for (auto [value, target] : llvm::zip_equal(yield->getOperands(), targets))
      if (!target && !(isLast && isTensor(value)))
        pack(value, scalars);
    fillSlots(slotted);
    builder.create<scf::YieldOp>(scalars);
  }

  builder.setInsertionPointAfter(branch);
  memory.now = end;
  ValueRange scalars = branch.getResults();
  for (auto [result, target] : llvm::zip_equal(op.getResults(), targets)) {
    if (target)
      define(result, *target);
    else if (!(isLast && isTensor(result)))
      unpack(result, scalars);
  }
  return success();
}

} // namespace mlir::strew
