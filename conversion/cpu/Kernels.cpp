#include "conversion/cpu/Kernels.h"

#include "conversion/cpu/Masks.h"
#include "conversion/host/Passes.h"
#include "conversion/ir/DeadOps.h"
#include "conversion/ir/Strides.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::strew {

using host::StageOp;
using host::View;

namespace {

using Values = SmallVector<Value>;

/// The op that alone takes an accumulator, and gives nothing but its next value.
Operation *combinerOf(StageOp stage, BlockArgument accumulator) {
  unsigned index = accumulator.getArgNumber() - stage.getAccumulators().front().getArgNumber();
  Value yielded = stage.getBody()->back().getOperand(index);
  Operation *combiner = yielded.getDefiningOp();
  bool isAlone =
      accumulator.hasOneUse() && yielded.hasOneUse() && *accumulator.user_begin() == combiner;
  return isAlone ? combiner : nullptr;
}

/// LLVM vectorises a maximum or minimum of f16 or bf16 only if it is kept in f32, which is exact.
void widenExtrema(StageOp stage) {
  for (BlockArgument accumulator : stage.getAccumulators()) {
    Operation *combiner = combinerOf(stage, accumulator);
    if (!isa<Float16Type, BFloat16Type>(accumulator.getType()) ||
        !isa_and_nonnull<arith::MaximumFOp, arith::MinimumFOp, arith::MaxNumFOp, arith::MinNumFOp>(
            combiner))
      continue;
    OpBuilder builder(combiner);
    Type wide = builder.getF32Type();
    OpOperand &term = combiner->getOpOperand(combiner->getOperand(0) == accumulator);
    term.set(builder.create<arith::ExtFOp>(combiner->getLoc(), wide, term.get()));
    accumulator.setType(wide);
    combiner->getResult(0).setType(wide);
  }
}

/// Lets LLVM keep a sum or product of floats in the lanes of several vectors.
void allowReordering(StageOp stage) {
  using arith::FastMathFlags;
  for (BlockArgument accumulator : stage.getAccumulators()) {
    Operation *combiner = combinerOf(stage, accumulator);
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
    if (stage.scatters())
      return forEach(llvm::to_vector(llvm::concat<unsigned>(parallel, reductions)),
                     [&] { update(); });
    allowReordering(stage);
    // Where both would do, sums stay in registers.
    if (!parallel.empty() &&
        costInnermost(parallel.back()) + 0.5 < costInnermost(reductions.back()))
      return emitAcrossOutputs();
    widenExtrema(stage);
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
    auto body = [&] { store(compute({})); };
    std::optional<unsigned> across = transposedLoop();
    if (!across)
      return forEach(parallel, body);

    // A strip of the innermost loop at a time, so that the lines read stay in the cache.
    constexpr int64_t kStrip = 16;
    unsigned inner = parallel.pop_back_val();
    llvm::erase(parallel, *across);
    forEach(parallel, [&] {
      Value end = value(sizes[inner]), step = constant(kStrip);
      auto strips = builder.create<scf::ForOp>(constant(0), end, step);
      OpBuilder::InsertionGuard guard(builder);
      builder.setInsertionPointToStart(strips.getBody());
      Value first = strips.getInductionVar();
      Value last = builder.create<arith::MinSIOp>(builder.create<arith::AddIOp>(first, step), end);
      forEach(*across, [&] {
        auto strip = builder.create<scf::ForOp>(first, last, constant(1));
        builder.setInsertionPointToStart(strip.getBody());
        indices[inner] = strip.getInductionVar();
        body();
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

  void emitReduction() {
    Values inits = stage.getInits().empty() ? load(outputs) : Values(stage.getInits());
    for (auto [init, accumulator] : llvm::zip_equal(inits, stage.getAccumulators()))
      if (init.getType() != accumulator.getType())
        init = builder.create<arith::ExtFOp>(accumulator.getType(), init);
    Values totals =
        nest(reductions, inits, [&](ValueRange accumulators) { return compute(accumulators); });
    for (auto [total, output] : llvm::zip_equal(totals, outputs))
      if (total.getType() != output.element)
        total = builder.create<arith::TruncFOp>(output.element, total);
    store(totals);
  }

  /// Column sums and convolutions: the last parallel loop is innermost, and accumulates in memory.
  void emitAcrossOutputs() {
    unsigned inner = parallel.pop_back_val();
    forEach(parallel, [&] {
      if (!stage.getInits().empty())
        forEach(inner, [&] { store(stage.getInits()); });
      forEach(reductions, [&] { forEach(inner, [&] { update(); }); });
    });
  }

  void update() { store(compute(load(outputs))); }

  Value constant(int64_t number) { return builder.create<arith::ConstantIndexOp>(number); }
  Value value(OpFoldResult index) { return host::toValue(builder, builder.getLoc(), index); }

  Values nest(ArrayRef<unsigned> loops, ValueRange carried, function_ref<Values(ValueRange)> body) {
    if (loops.empty())
      return body(carried);
    auto run = [&](Value begin, Value end, ValueRange inits) -> Values {
      auto loop = builder.create<scf::ForOp>(begin, end, constant(1), inits,
                                             [](OpBuilder &, Location, Value, ValueRange) {});
      builder.setInsertionPointToEnd(loop.getBody());
      indices[loops.front()] = loop.getInductionVar();
      Values next = nest(loops.drop_front(), loop.getRegionIterArgs(), body);
      builder.setInsertionPointToEnd(loop.getBody());
      builder.create<scf::YieldOp>(next);
      builder.setInsertionPointAfter(loop);
      indices[loops.front()] = {};
      return loop.getResults();
    };
    Value zero = constant(0), end = value(sizes[loops.front()]);
    bool isInnermost = loops.front() + 1 == sizes.size() && llvm::count(indices, Value()) == 1;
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

  void store(ValueRange elements) {
    for (auto [element, view] : llvm::zip_equal(elements, outputs))
      storeElement(builder, element, address(view));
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
