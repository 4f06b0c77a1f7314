#include "conversion/cpu/Kernels.h"

#include "conversion/cpu/Masks.h"
#include "conversion/host/Passes.h"
#include "conversion/ir/Accumulators.h"
#include "conversion/ir/Strides.h"
#include "support/DeadOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SmallBitVector.h"

namespace mlir::strew {

using host::StageOp;
using host::View;

namespace {

using Values = SmallVector<Value>;

/// Makes the body add in f32 again where `--strew-widen-sums` made it add terms of f32 in f64, and
/// tells which accumulators those are. Only the sums of blocks of terms then need f64, which has
/// half as many lanes.
llvm::SmallBitVector narrowSums(StageOp stage) {
  llvm::SmallBitVector narrowed(stage.getOutputs().size());
  // Any other body is not vectorised, and gains nothing.
  if (!llvm::all_of(stage.getAccumulators(),
                    [&](BlockArgument accumulator) { return combiningOp(stage, accumulator); }))
    return narrowed;
  for (auto [number, accumulator, output] :
       llvm::enumerate(stage.getAccumulators(), stage.getOutputs())) {
    auto sum = dyn_cast_if_present<arith::AddFOp>(combiningOp(stage, accumulator));
    if (!sum || !accumulator.getType().isF64() || View::of(output).element.isF64())
      continue;
    OpOperand &term = sum->getOpOperand(sum.getLhs() == accumulator);
    auto extension = term.get().getDefiningOp<arith::ExtFOp>();
    if (!extension || !extension.getIn().getType().isF32())
      continue;
    term.set(extension.getIn());
    for (Value value : {Value(accumulator), Value(sum)})
      value.setType(term.get().getType());
    narrowed.set(number);
  }
  return narrowed;
}

/// Lets LLVM keep a sum or product of floats in the lanes of several vectors.
void allowReordering(StageOp stage) {
  using arith::FastMathFlags;
  for (BlockArgument accumulator : stage.getAccumulators()) {
    Operation *combiner = combiningOp(stage, accumulator);
    if (!isa_and_nonnull<arith::AddFOp, arith::MulFOp>(combiner))
      continue;
    combiner->setAttr("fastmath",
                      arith::FastMathFlagsAttr::get(
                          stage.getContext(), FastMathFlags::reassoc | FastMathFlags::contract));
    for (Value term : combiner->getOperands())
      if (auto product = term.getDefiningOp<arith::MulFOp>())
        product.setFastmath(product.getFastmath() | FastMathFlags::contract);
  }
}

class StageLowering {
public:
  StageLowering(StageOp stage, ImplicitLocOpBuilder &builder, ValueRange rowIndices)
      : stage(stage), builder(builder), sizes(stage.getLoopSizes()),
        inputs(llvm::map_to_vector(stage.getInputs(), View::of)),
        outputs(llvm::map_to_vector(stage.getOutputs(), View::of)), indices(rowIndices),
        parallel(llvm::to_vector(llvm::seq<unsigned>(rowIndices.size(), stage.getParallelCount()))),
        reductions(llvm::to_vector(llvm::seq<unsigned>(stage.getParallelCount(), sizes.size()))) {
    indices.resize(sizes.size());
  }

  void emit() {
    if (reductions.empty())
      return emitPointwise();
    // Where both would do, sums stay in registers.
    bool goesAcross = !parallel.empty() &&
                      costInnermost(parallel.back()) + 0.5 < costInnermost(reductions.back());
    if (stage.scatters()) {
      parallel.insert(parallel.end() - goesAcross, reductions.begin(), reductions.end());
      return forEach(parallel, [&] { update(outputs); });
    }
    if (goesAcross)
      return emitAcrossOutputs();
    blockedSums = narrowSums(stage);
    allowReordering(stage);
    forEach(parallel, [&] { emitReduction(); });
  }

private:
  /// How badly the loop would vectorise.
  double costInnermost(unsigned loop) const {
    constexpr double kLanes = 8, kScattered = 2;
    double cost = kLanes / std::max(estimate(sizes[loop]), 1.0);
    for (const View &view : llvm::concat<const View>(inputs, outputs))
      if (!isZeroInteger(view.strides[loop]) && !isOneInteger(view.strides[loop]))
        cost += kScattered;
    return cost;
  }

  void emitPointwise() {
    auto body = [&] { store(compute({}), outputs); };
    std::optional<unsigned> across = transposedLoop();
    if (!across)
      return forEach(parallel, body);

    // A strip of the innermost loop at a time, so that the lines read stay in the cache.
    constexpr int64_t kStrip = 16;
    unsigned inner = parallel.pop_back_val();
    llvm::erase(parallel, *across);
    forEach(parallel, [&] {
      forStrips(inner, kStrip, [&](Value first, Value last) {
        forEach(*across, [&] { forPart(inner, first, last, body); });
      });
    });
  }

  /// The loop along which an input is contiguous, if the innermost one takes long steps through it.
  std::optional<unsigned> transposedLoop() const {
    constexpr double kFar = 64;
    if (parallel.size() < 2 || estimate(sizes.back()) < kFar)
      return std::nullopt;
    for (const View &input : inputs)
      for (unsigned loop : parallel)
        if (estimate(input.strides.back()) >= kFar && isOneInteger(input.strides[loop]))
          return loop;
    return std::nullopt;
  }

  Values starts() {
    Values values = stage.getInits().empty() ? load(outputs) : Values(stage.getInits());
    for (auto [start, type] : llvm::zip_equal(values, sumTypes))
      start = convertFloat(builder, builder.getLoc(), start, type);
    return values;
  }

  void emitReduction() {
    store(nest(reductions, starts(), [&](ValueRange sums) { return compute(sums); }), outputs);
  }

  /// Column sums and convolutions: the last parallel loop is innermost, and accumulates in memory.
  void emitAcrossOutputs() {
    allowReordering(stage);
    unsigned inner = parallel.pop_back_val();
    if (!llvm::equal(sumTypes, outputs,
                     [](Type type, const View &view) { return type == view.element; }))
      return emitAcrossStrips(inner);
    forEach(parallel, [&] {
      if (!stage.getInits().empty())
        forEach(inner, [&] { store(stage.getInits(), outputs); });
      forEach(reductions, [&] { forEach(inner, [&] { update(outputs); }); });
    });
  }

  /// The same for sums that are wider than the outputs. A strip of them lies on the stack.
  void emitAcrossStrips(unsigned inner) {
    constexpr int64_t kStrip = 2048;
    auto function = stage->getParentOfType<func::FuncOp>();
    auto atStart = ImplicitLocOpBuilder::atBlockBegin(stage.getLoc(), &function.front());
    SmallVector<View> sums;
    for (Type type : sumTypes) {
      Value bytes =
          atStart.create<LLVM::ConstantOp>(atStart.getI64Type(), kStrip * host::byteSize(type));
      Value memory = atStart.create<LLVM::AllocaOp>(host::pointerType(type.getContext()),
                                                    atStart.getI8Type(), bytes, /*alignment=*/64);
      sums.push_back({memory, type, {}, sizes, Indices(sizes.size(), builder.getIndexAttr(0))});
      sums.back().strides[inner] = builder.getIndexAttr(1);
    }
    forEach(parallel, [&] {
      forStrips(inner, kStrip, [&](Value first, Value last) {
        for (View &view : sums)
          view.offset = Value(builder.create<arith::SubIOp>(constant(0), first));
        forPart(inner, first, last, [&] { store(starts(), sums); });
        forEach(reductions, [&] { forPart(inner, first, last, [&] { update(sums); }); });
        forPart(inner, first, last, [&] { store(load(sums), outputs); });
      });
    });
  }

  void update(ArrayRef<View> sums) { store(compute(load(sums)), sums); }

  Value constant(int64_t number) { return builder.create<arith::ConstantIndexOp>(number); }
  Value value(OpFoldResult index) { return host::toValue(builder, builder.getLoc(), index); }

  using Body = function_ref<Values(Value index, ValueRange carried)>;

  Values emitLoop(Value begin, Value end, int64_t step, ValueRange inits, Body body) {
    auto loop = builder.create<scf::ForOp>(begin, end, constant(step), inits,
                                           [](OpBuilder &, Location, Value, ValueRange) {});
    builder.setInsertionPointToEnd(loop.getBody());
    builder.create<scf::YieldOp>(body(loop.getInductionVar(), loop.getRegionIterArgs()));
    builder.setInsertionPointAfter(loop);
    return loop.getResults();
  }

  Value stripEnd(Value first, int64_t length, Value end) {
    return builder.create<arith::MinSIOp>(builder.create<arith::AddIOp>(first, constant(length)),
                                          end);
  }

  void forStrips(unsigned loop, int64_t length, function_ref<void(Value, Value)> body) {
    Value end = value(sizes[loop]);
    emitLoop(constant(0), end, length, {}, [&](Value first, ValueRange) {
      return body(first, stripEnd(first, length, end)), Values();
    });
  }

  void forPart(unsigned loop, Value begin, Value end, function_ref<void()> body) {
    emitLoop(begin, end, 1, {}, [&](Value index, ValueRange) {
      indices[loop] = index;
      return body(), Values();
    });
    indices[loop] = {};
  }

  /// A loop in which `blockedSums` start again for each block, and are then added to their totals.
  Values emitInBlocks(Value begin, Value end, ValueRange inits, Body body) {
    constexpr int64_t kBlock = 1024;
    return emitLoop(begin, end, kBlock, inits, [&](Value first, ValueRange totals) {
      Values sums = totals;
      for (unsigned number : blockedSums.set_bits())
        sums[number] = builder.create<arith::ConstantOp>(builder.getF32FloatAttr(-0.0F));
      sums = emitLoop(first, stripEnd(first, kBlock, end), 1, sums, body);
      for (unsigned number : blockedSums.set_bits())
        sums[number] = builder.create<arith::AddFOp>(
            totals[number], builder.create<arith::ExtFOp>(sumTypes[number], sums[number]));
      return sums;
    });
  }

  Values nest(ArrayRef<unsigned> loops, ValueRange carried, function_ref<Values(ValueRange)> body) {
    if (loops.empty())
      return body(carried);
    bool isInnermost = loops.front() + 1 == sizes.size() && llvm::count(indices, Value()) == 1;
    auto iterate = [&](Value index, ValueRange before) {
      indices[loops.front()] = index;
      Values next = nest(loops.drop_front(), before, body);
      indices[loops.front()] = {};
      return next;
    };
    auto run = [&](Value begin, Value end, ValueRange inits) {
      return isInnermost && blockedSums.any() ? emitInBlocks(begin, end, inits, iterate)
                                              : emitLoop(begin, end, 1, inits, iterate);
    };
    Value zero = constant(0), end = value(sizes[loops.front()]);
    if (!mask || !isInnermost)
      return run(zero, end, carried);

    Value middle = mask->turningPoint(builder, indices, end);
    maskHolds = mask->holdsFirst();
    Values halfway = run(zero, middle, carried);
    maskHolds = !*maskHolds;
    Values results = run(middle, end, halfway);
    maskHolds.reset();
    return results;
  }

  void forEach(ArrayRef<unsigned> loops, function_ref<void()> body) {
    nest(loops, {}, [&](ValueRange) { return body(), Values(); });
  }

  /// Loops that are not open have stride 0 in the view.
  Value address(const View &view) {
    SmallVector<unsigned> moving;
    for (auto [loop, stride] : llvm::enumerate(view.strides))
      if (!isZeroInteger(stride))
        moving.push_back(loop);
    return addressOf(builder, selectDimensions(view, moving),
                     llvm::map_to_vector(moving, [&](unsigned loop) { return indices[loop]; }));
  }

  Values load(ArrayRef<View> views) {
    Values elements;
    for (const View &view : views)
      elements.push_back(loadElement(builder, view.element, address(view)));
    return elements;
  }

  void store(ValueRange elements, ArrayRef<View> views) {
    for (auto [element, view] : llvm::zip_equal(elements, views))
      storeElement(builder, convertFloat(builder, builder.getLoc(), element, view.element),
                   address(view));
  }

  Values compute(ValueRange accumulators) {
    IRMapping mapping;
    mapping.map(stage.getIndices(), indices);
    mapping.map(stage.getElements(), load(inputs));
    mapping.map(stage.getAccumulators(), accumulators);
    for (Operation &op : stage.getBody()->without_terminator()) {
      if (maskHolds && &op == mask->comparison)
        mapping.map(op.getResult(0), Value(builder.create<arith::ConstantIntOp>(*maskHolds, 1)));
      else
        builder.clone(op, mapping);
    }
    Values results;
    for (Value yielded : stage.getBody()->back().getOperands())
      results.push_back(mapping.lookupOrDefault(yielded));
    return results;
  }

  StageOp stage;
  ImplicitLocOpBuilder &builder;
  Indices sizes;
  SmallVector<View> inputs, outputs;
  Values indices;
  /// The loops within a row.
  SmallVector<unsigned> parallel, reductions;
  std::optional<Mask> mask = findMask(stage);
  /// The accumulators' own, which may be wider than the outputs'.
  SmallVector<Type> sumTypes{ValueRange(stage.getAccumulators()).getTypes()};
  llvm::SmallBitVector blockedSums;
  /// Set within either part of a loop that the mask splits.
  std::optional<bool> maskHolds;
};

void emitLoops(host::KernelOp kernel, AbiBuilder &builder) {
  builder.setLoc(kernel.getLoc());
  builder.setInsertionPoint(kernel);
  for (host::LocalOp local : kernel.getOps<host::LocalOp>())
    local.replaceAllUsesWith(Value(builder.create<LLVM::AllocaOp>(
        local.getType(), builder.getI8Type(), builder.word(host::byteSize(local.getElementType())),
        /*alignment=*/16)));

  auto stages = llvm::to_vector(kernel.getOps<StageOp>());
  Indices sizes = stages.front().getLoopSizes();
  Values rowIndices;
  for (OpFoldResult size : ArrayRef(sizes).take_front(kernel.getRows())) {
    Value zero = builder.create<arith::ConstantIndexOp>(0);
    Value one = builder.create<arith::ConstantIndexOp>(1);
    auto loop =
        builder.create<scf::ForOp>(zero, host::toValue(builder, kernel.getLoc(), size), one);
    rowIndices.push_back(loop.getInductionVar());
    builder.setInsertionPointToStart(loop.getBody());
  }
  for (StageOp stage : stages)
    StageLowering(stage, builder, rowIndices).emit();
  kernel.erase();
}

void addHostAndStatus(func::FuncOp function, AbiBuilder &builder) {
  for (BlockArgument argument : function.getArguments())
    if (host::isPointer(argument.getType()) &&
        !function.removeArgAttr(argument.getArgNumber(), kOverlapsAttr))
      function.setArgAttr(argument.getArgNumber(), LLVM::LLVMDialect::getNoAliasAttrName(),
                          builder.getUnitAttr());
  (void)function.insertArgument(0, host::pointerType(function.getContext()), {}, function.getLoc());
  (void)function.insertResult(0, builder.getI32Type(), {});
  Operation *terminator = function.front().getTerminator();
  builder.setInsertionPoint(terminator);
  terminator->setOperands(Value(builder.create<arith::ConstantIntOp>(0, 32)));
}

} // namespace

void lowerKernel(func::FuncOp function, AbiBuilder &builder) {
  addHostAndStatus(function, builder);
  emitLoops(*function.getOps<host::KernelOp>().begin(), builder);
  function.walk([&](Operation *op) {
    if (!isa<host::LoadOp, cf::AssertOp>(op))
      return;
    builder.setInsertionPoint(op);
    if (auto load = dyn_cast<host::LoadOp>(op))
      load.replaceAllUsesWith(
          loadElement(builder, load.getType(),
                      addressOf(builder, View::of(load.getView()), load.getIndices())));
    else
      builder.callAssert(cast<cf::AssertOp>(op));
    op->erase();
  });
  removeDeadOps(function);
}

} // namespace mlir::strew
