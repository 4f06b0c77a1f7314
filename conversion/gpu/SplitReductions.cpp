#include "conversion/gpu/Passes.h"
#include "conversion/gpu/kernels/Kernels.h"
#include "conversion/gpu/kernels/Reducer.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::strew::cuda {
namespace {

using host::View;

/// Below this, a block's work takes less time than one more launch.
constexpr int64_t kLeastElementsPerBlock = 32768;

/// Into how many pieces to cut the outermost reduction loop.
int64_t pieceCountOf(host::StageOp stage) {
  std::optional<SmallVector<int64_t>> sizes = getConstantIntValues(stage.getLoopSizes());
  if (!sizes || llvm::is_contained(*sizes, 0))
    return 1;
  size_t rows = stage.getParallelCount();
  int64_t rowCount = 1, elements = 1;
  for (auto [loop, size] : llvm::enumerate(*sizes)) {
    rowCount *= loop < rows ? size : 1;
    elements *= size;
  }
  int64_t blocks = movesAcrossRows(stage, rows) ? llvm::divideCeil(rowCount, kWarpSize) : rowCount;
  int64_t pieces = std::min(kBlocksThatFillTheGpu, elements / kLeastElementsPerBlock) / blocks;
  if (pieces < 8)
    return 1;
  while ((*sizes)[rows] % pieces != 0)
    --pieces;
  return pieces;
}

/// The pieces become a new, outermost loop, whose results go to dense temporaries.
void split(host::StageOp stage, ArrayRef<Reducer> reducers, int64_t pieces) {
  ImplicitLocOpBuilder builder(stage.getLoc(), stage->getParentOp());
  Location location = stage.getLoc();
  size_t rows = stage.getParallelCount();
  SmallVector<OpFoldResult> sizes = stage.getLoopSizes();
  OpFoldResult count = builder.getIndexAttr(pieces), zero = builder.getIndexAttr(0);
  OpFoldResult length = builder.getIndexAttr(*getConstantIntValue(sizes[rows]) / pieces);
  SmallVector<OpFoldResult> lastSizes(ArrayRef(sizes).take_front(rows));
  lastSizes.push_back(count);
  sizes[rows] = length;
  sizes.insert(sizes.begin(), count);

  Values inputs, partials, identities, lastInputs, lastOutputs;
  for (Value input : stage.getInputs()) {
    View view = View::of(input);
    view.sizes = sizes;
    view.strides.insert(view.strides.begin(),
                        host::multiply(builder, location, view.strides[rows], length));
    inputs.push_back(view.create(builder, location));
  }
  for (auto [reducer, output] : llvm::zip_equal(reducers, stage.getOutputs())) {
    SmallVector<OpFoldResult> strides(sizes.size(), zero);
    int64_t elements = 1;
    for (size_t loop = rows + 1; loop-- > 0; elements *= *getConstantIntValue(sizes[loop]))
      strides[loop] = builder.getIndexAttr(elements);
    Value memory =
        host::allocate(builder, location, reducer.type(), {builder.getIndexAttr(elements)});
    partials.push_back(
        View{memory, reducer.type(), zero, sizes, strides}.create(builder, location));
    identities.push_back(reducer.identity(builder));

    strides.truncate(rows + 1);
    std::rotate(strides.begin(), strides.begin() + 1, strides.end());
    lastInputs.push_back(
        View{memory, reducer.type(), zero, lastSizes, strides}.create(builder, location));
    View view = View::of(output);
    view.sizes = lastSizes;
    view.strides.truncate(rows + 1);
    lastOutputs.push_back(view.create(builder, location));
  }

  auto first =
      host::createKernel(builder, location, inputs, partials, identities, stage.getReductions());
  auto last = host::createKernel(builder, location, lastInputs, lastOutputs, stage.getInits(), 1);

  builder.setInsertionPointToEnd(first.getBody());
  IRMapping mapping;
  mapping.map(stage.getIndices(), first.getIndices().drop_front());
  mapping.map(stage.getElements(), first.getElements());
  mapping.map(stage.getAccumulators(), first.getAccumulators());
  OpFoldResult start = host::multiply(builder, location, Value(first.getIndices()[0]), length);
  mapping.map(
      stage.getIndices()[rows],
      cast<Value>(host::add(builder, location, start, Value(first.getIndices()[rows + 1]))));
  for (Operation &op : *stage.getBody())
    builder.clone(op, mapping);

  builder.setInsertionPointToEnd(last.getBody());
  for (auto [reducer, total] : llvm::zip_equal(reducers, last.getAccumulators()))
    total.setType(reducer.type());
  Values totals;
  for (auto [reducer, total, partial] :
       llvm::zip_equal(reducers, last.getAccumulators(), last.getElements()))
    totals.push_back(reducer.combine(builder, total, partial));
  builder.create<host::YieldOp>(totals);
  stage->getParentOp()->erase();
}

} // namespace

void splitReductions(ModuleOp module) {
  SmallVector<host::StageOp> stages;
  module.walk([&](host::StageOp stage) { stages.push_back(stage); });
  for (host::StageOp stage : stages) {
    std::optional<std::vector<Reducer>> reducers = Reducer::allOf(stage);
    if (!reducers)
      continue;
    if (int64_t pieces = pieceCountOf(stage); pieces > 1)
      split(stage, *reducers, pieces);
  }
}

} // namespace mlir::strew::cuda
