// A long reduction with few rows would use few blocks. So one of its loops is cut into equal
// pieces, which become rows, and a tail of what they leave. A last kernel combines their results.

#include "conversion/gpu/Passes.h"
#include "conversion/gpu/kernels/Kernels.h"
#include "conversion/gpu/kernels/Reducer.h"
#include "conversion/ir/Loops.h"
#include "conversion/ir/Strides.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"

#include <algorithm>
#include <cmath>

namespace mlir::strew::cuda {
namespace {

using host::View;

/// Below this, a block's work takes less time than one more launch.
constexpr double kLeastElementsPerBlock = 8192;
constexpr int64_t kFewestPieces = 8;
/// Pieces of the last loop are multiples of this, to keep their accesses wide.
constexpr int64_t kPieceStep = 16;

class ReductionSplitter {
public:
  ReductionSplitter(host::StageOp stage, ArrayRef<Reducer> reducers)
      : stage(stage), reducers(reducers), builder(stage.getLoc(), stage->getParentOp()),
        location(stage.getLoc()), rows(stage.getParallelCount()), sizes(stage.getLoopSizes()) {}

  void run() {
    if (!choosePieces())
      return;
    const int64_t step = loop + 1 == sizes.size() ? kPieceStep : 1;
    auto index = [&](OpFoldResult number) { return host::toValue(builder, location, number); };
    OpFoldResult steps = getAsOpFoldResult(builder.createOrFold<arith::DivUIOp>(
        index(sizes[loop]), index(builder.getIndexAttr(pieces * step))));
    OpFoldResult length = host::multiply(builder, location, steps, builder.getIndexAttr(step));
    OpFoldResult covered = host::multiply(builder, location, length, builder.getIndexAttr(pieces));
    OpFoldResult tail =
        getAsOpFoldResult(builder.createOrFold<arith::SubIOp>(index(sizes[loop]), index(covered)));
    Indices partialSizes{builder.getIndexAttr(pieces + (isZeroInteger(tail) ? 0 : 1))};
    partialSizes.append(sizes.begin(), sizes.begin() + rows);
    for (const Reducer &reducer : reducers)
      partials.push_back({host::allocate(builder, location, reducer.type(), partialSizes),
                          reducer.type(), builder.getIndexAttr(0), partialSizes,
                          denseStrides(builder, partialSizes)});
    reducePieces(0, pieces, builder.getIndexAttr(0), length);
    if (!isZeroInteger(tail))
      reducePieces(pieces, 1, covered, tail);
    combinePieces();
    stage->getParentOp()->erase();
  }

private:
  /// A loop that is alone and dynamic may be of any length, and is taken to be long.
  double guessSize(size_t which) const {
    constexpr double kLongLoop = 1 << 24;
    return rows == 0 && sizes.size() == 1 && !getConstantIntValue(sizes[0])
               ? kLongLoop
               : estimate(sizes[which]);
  }

  bool choosePieces() {
    double rowCount = 1, elements = 1;
    loop = rows;
    for (size_t each : llvm::seq(sizes.size())) {
      rowCount *= each < rows ? guessSize(each) : 1;
      elements *= guessSize(each);
      // An outer loop is better, unless it is short.
      if (each > rows && guessSize(loop) < kBlocksThatFillTheGpu &&
          guessSize(each) > guessSize(loop))
        loop = each;
    }
    if (elements == 0)
      return false;
    const double blocks = movesAcrossRows(stage, rows) ? std::ceil(rowCount / kWarpSize) : rowCount;
    const double most = guessSize(loop) / (loop + 1 == sizes.size() ? kPieceStep : 1);
    pieces = static_cast<int64_t>(std::min(
        most, std::min<double>(kBlocksThatFillTheGpu, elements / kLeastElementsPerBlock) / blocks));
    // Without a tail there is a launch less.
    std::optional<int64_t> known = getConstantIntValue(sizes[loop]);
    for (int64_t fewer = pieces; known && 2 * fewer > pieces && fewer >= kFewestPieces; --fewer)
      if (*known % (fewer * (loop + 1 == sizes.size() ? kPieceStep : 1)) == 0)
        return pieces = fewer, true;
    return pieces >= kFewestPieces;
  }

  /// `count` pieces from `start` on become a new, outermost loop.
  void reducePieces(int64_t first, int64_t count, OpFoldResult start, OpFoldResult length) {
    auto times = [&](OpFoldResult a, OpFoldResult b) {
      return host::multiply(builder, location, a, b);
    };
    Indices own = sizes;
    own[loop] = length;
    own.insert(own.begin(), builder.getIndexAttr(count));
    Values inputs, outputs, identities;
    for (Value input : stage.getInputs()) {
      View view = View::of(input);
      view.sizes = own;
      view.offset = host::add(builder, location, view.offset, times(view.strides[loop], start));
      view.strides.insert(view.strides.begin(),
                          count == 1 ? builder.getIndexAttr(0) : times(view.strides[loop], length));
      inputs.push_back(view.create(builder, location));
    }
    for (auto [reducer, partial] : llvm::zip_equal(reducers, partials)) {
      View view = partial;
      view.offset = times(view.strides.front(), builder.getIndexAttr(first));
      view.sizes = own;
      view.strides.resize(own.size(), builder.getIndexAttr(0));
      outputs.push_back(view.create(builder, location));
      identities.push_back(reducer.identity(builder));
    }
    auto made =
        host::createKernel(builder, location, inputs, outputs, identities, stage.getReductions());
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToEnd(made.getBody());
    IRMapping mapping;
    mapping.map(stage.getIndices(), made.getIndices().drop_front());
    mapping.map(stage.getElements(), made.getElements());
    mapping.map(stage.getAccumulators(), made.getAccumulators());
    OpFoldResult begin =
        host::add(builder, location, start, times(Value(made.getIndices()[0]), length));
    mapping.map(
        stage.getIndices()[loop],
        cast<Value>(host::add(builder, location, begin, Value(made.getIndices()[loop + 1]))));
    for (Operation &op : *stage.getBody())
      builder.clone(op, mapping);
  }

  void combinePieces() {
    Values inputs, outputs;
    for (auto [partial, output] : llvm::zip_equal(partials, stage.getOutputs())) {
      std::rotate(partial.sizes.begin(), partial.sizes.begin() + 1, partial.sizes.end());
      std::rotate(partial.strides.begin(), partial.strides.begin() + 1, partial.strides.end());
      inputs.push_back(partial.create(builder, location));
      View view = View::of(output);
      view.sizes = partial.sizes;
      view.strides.truncate(rows + 1);
      outputs.push_back(view.create(builder, location));
    }
    auto last = host::createKernel(builder, location, inputs, outputs, stage.getInits(), 1);
    builder.setInsertionPointToEnd(last.getBody());
    Values totals;
    for (auto [reducer, total, partial] :
         llvm::zip_equal(reducers, last.getAccumulators(), last.getElements())) {
      total.setType(reducer.type());
      totals.push_back(reducer.combine(builder, total, partial));
    }
    builder.create<host::YieldOp>(totals);
  }

  host::StageOp stage;
  ArrayRef<Reducer> reducers;
  ImplicitLocOpBuilder builder;
  Location location;
  size_t rows;
  Indices sizes;
  /// The loop that is cut.
  size_t loop = 0;
  int64_t pieces = 1;
  /// For each output: the results of the pieces and of the tail, by rows.
  SmallVector<View> partials;
};

} // namespace

void splitReductions(ModuleOp module) {
  SmallVector<host::StageOp> stages;
  module.walk([&](host::StageOp stage) { stages.push_back(stage); });
  for (host::StageOp stage : stages)
    if (std::optional<std::vector<Reducer>> reducers = Reducer::allOf(stage))
      ReductionSplitter(stage, *reducers).run();
}

} // namespace mlir::strew::cuda
