#include "conversion/gpu/kernels/StageCode.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::strew::cuda {

using host::View;

/// Of one operand, so that narrow elements beside wide ones still make wide accesses.
constexpr int64_t kLongestRunBytes = 2 * kWidestAccess;

bool isLocal(const View &view) { return view.base.getDefiningOp<host::LocalOp>(); }

StageCode::StageCode(KernelState &state, host::StageOp stage)
    : stage(stage), inputs(llvm::map_range(stage.getInputs(), View::of)),
      outputs(llvm::map_range(stage.getOutputs(), View::of)), state(state), builder(state.builder) {
}

int64_t StageCode::alignmentOf(const View &view, int64_t width) const {
  int64_t elements = state.divisibility.of(view.offset);
  for (auto [loop, stride] : llvm::enumerate(view.strides))
    elements = std::min(elements, state.divisibility.of(stride) *
                                      (loop + 1 == view.strides.size() ? width : 1));
  return std::min(
      {state.divisibility.of(view.base), elements * host::byteSize(view.element), kWidestAccess});
}

bool StageCode::lastLoopDivides(int64_t width) const {
  return width == 1 || state.divisibility.of(outputs.front().sizes.back()) >= width;
}

int64_t StageCode::widestRun(bool mayLeaveTail) const {
  if (outputs.front().sizes.empty())
    return 1;
  SmallVector<View> moving = inputs;
  moving.append(outputs);
  llvm::erase_if(moving, [](const View &view) { return isZeroInteger(view.strides.back()); });
  int64_t width = 1;
  for (const View &view : moving)
    width = std::max(width, kWidestAccess / host::byteSize(view.element));
  auto fits = [&](const View &view) {
    int64_t bytes = width * host::byteSize(view.element);
    return isOneInteger(view.strides.back()) && bytes <= kLongestRunBytes &&
           alignmentOf(view, width) >= std::min(bytes, kWidestAccess);
  };
  while (width > 1 && !((mayLeaveTail || lastLoopDivides(width)) && llvm::all_of(moving, fits)))
    width /= 2;
  return width;
}

Values StageCode::sizesFrom(size_t first, int64_t width) const {
  Values sizes;
  for (OpFoldResult size : ArrayRef(outputs.front().sizes).drop_front(first))
    sizes.push_back(builder.index(size));
  if (width > 1)
    sizes.back() = builder.divideUp(sizes.back(), width);
  return sizes;
}

Place StageCode::placeOf(const View &view, ValueRange point, int64_t width) const {
  Value offset = builder.index(view.offset);
  for (auto [index, stride] : llvm::zip(point, view.strides))
    offset = builder.add(offset, builder.multiply(index, builder.index(stride)));
  return {view.base, view.element, offset, alignmentOf(view, width)};
}

Values StageCode::read(const View &view, ValueRange point, int64_t width) const {
  if (isLocal(view)) {
    Value value = state.locals.lookup(view.base);
    return Values(width, value ? value : builder.zero(view.element));
  }
  if (width > 1 && isZeroInteger(view.strides.back()))
    return Values(width, read(view, point).front());
  return builder.load(placeOf(view, point, width), width);
}

void StageCode::write(const View &view, ValueRange point, ValueRange elements) const {
  builder.store(placeOf(view, point, std::ssize(elements)), elements);
}

Values StageCode::readAll(ArrayRef<View> views, ValueRange point) const {
  return llvm::map_to_vector(views, [&](const View &view) { return read(view, point).front(); });
}

Runs StageCode::readInputs(ValueRange point, int64_t width) const {
  return llvm::map_to_vector(inputs, [&](const View &view) { return read(view, point, width); });
}

void StageCode::forRun(ValueRange point, int64_t width, const Runs &runs,
                       function_ref<void(ValueRange, ValueRange)> visit) const {
  for (int64_t i = 0; i < width; ++i) {
    Values at(point);
    if (i > 0)
      at.back() = builder.add(at.back(), builder.index(i));
    visit(at, llvm::map_to_vector(runs, [&](const Values &run) { return run[i]; }));
  }
}

// A thread goes on after a failed assertion, since others may wait for it at a barrier. An index
// that is then out of bounds must not be used: that would ruin the whole CUDA context.
Value StageCode::gather(host::LoadOp load) const {
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPoint(load);
  View view = View::of(load.getView());
  Value inBounds;
  for (auto [index, size] : llvm::zip_equal(load.getIndices(), view.sizes))
    inBounds = builder.both(inBounds, builder.less(index, builder.index(size)));
  return builder
      .when(
          inBounds, [&] { return read(view, load.getIndices()); },
          [&] { return Values{builder.zero(view.element)}; })
      .front();
}

Values StageCode::cloneBody(ValueRange point, ValueRange elements, ValueRange accumulators,
                            ValueRange wanted) const {
  host::StageOp op = stage;
  IRMapping mapping;
  mapping.map(op.getIndices(), point);
  mapping.map(op.getElements(), elements);
  mapping.map(op.getAccumulators(), accumulators);
  DenseSet<Value> unknown;
  if (accumulators.empty())
    unknown.insert_range(op.getAccumulators());
  for (Operation &original : op.getBody()->without_terminator()) {
    if (llvm::any_of(original.getOperands(),
                     [&](Value value) { return unknown.contains(value); })) {
      unknown.insert_range(original.getResults());
      continue;
    }
    Operation *clone = builder.clone(original, mapping);
    clone->walk([&](host::LoadOp load) {
      Value element = gather(load);
      if (load == clone)
        mapping.map(original.getResult(0), element);
      load.replaceAllUsesWith(element);
      load.erase();
    });
  }
  return llvm::map_to_vector(wanted, [&](Value value) { return mapping.lookupOrDefault(value); });
}

Values StageCode::compute(ValueRange point, ValueRange elements, ValueRange accumulators) const {
  return cloneBody(point, elements, accumulators, stage->getRegion(0).front().back().getOperands());
}

Values StageCode::computeTerms(ValueRange point, ValueRange elements, ValueRange terms) const {
  return cloneBody(point, elements, {}, terms);
}

void StageCode::updateInPlace(ValueRange point) const {
  Values elements = readAll(inputs, point);
  for (auto [output, element] :
       llvm::zip_equal(outputs, compute(point, elements, readAll(outputs, point))))
    write(output, point, element);
}

void StageCode::mapRun(ValueRange point, int64_t width, const Runs &runs) const {
  Runs results(outputs.size());
  forRun(point, width, runs, [&](ValueRange at, ValueRange elements) {
    for (auto [run, element] : llvm::zip_equal(results, compute(at, elements)))
      run.push_back(element);
  });
  for (auto [output, run] : llvm::zip_equal(outputs, results))
    write(output, point, run);
}

} // namespace mlir::strew::cuda
