#include "conversion/gpu/kernels/Kernels.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

namespace mlir::strew::cuda {
namespace {

using host::View;

constexpr int64_t kTile = kWarpSize;
/// The spare column puts the elements of a column in different banks.
constexpr int64_t kTilePitch = kTile + 1;
constexpr int64_t kSharedBytes = 48 << 10;
/// A shorter loop would leave most of a tile idle.
constexpr int64_t kShortestTiledLoop = 12;

/// Each thread takes one run, and neighbours take neighbouring runs.
Value buildFlat(KernelBuilder &builder, const StageCode &code) {
  int64_t width = code.widestRun(/*mayLeaveTail=*/true);
  Values sizes = code.sizesFrom(0, width);
  Value runs = builder.productOf(sizes);
  int64_t threads =
      std::clamp<int64_t>(llvm::alignTo(getConstantIntValue(runs).value_or(kBlockSize), kWarpSize),
                          kWarpSize, kBlockSize);

  auto mapRun = [&](Value run) {
    Values point = builder.coordinates(run, sizes);
    if (width > 1)
      point.back() = builder.multiply(point.back(), builder.index(width));
    if (code.lastLoopDivides(width))
      return code.mapRun(point, width);
    Value size = code.sizesFrom(point.size() - 1).front();
    builder.when(
        builder.less(builder.add(point.back(), builder.index(width - 1)), size),
        [&] {
          code.mapRun(point, width);
          return Values();
        },
        [&] {
          return builder.loop(point.back(), size, builder.index(1), {}, [&](Value i, ValueRange) {
            point.back() = i;
            code.mapRun(point, 1);
            return Values();
          });
        });
  };
  return builder.forEachBlock(builder.divideUp(runs, threads), threads, [&](Value block) {
    Value run = builder.add(builder.multiply(block, builder.index(threads)), builder.thread());
    builder.when(builder.within(run, runs, threads), [&] { mapRun(run); });
  });
}

/// Inputs that are consecutive along loop `across`, where the outputs are along the last, pass
/// through tiles in shared memory, so that both are accessed in whole lines.
class TransposingKernel {
public:
  TransposingKernel(KernelBuilder &builder, const StageCode &code, size_t across)
      : builder(builder), code(code), across(across), sizes(code.sizesFrom(0)) {}

  static bool isTransposed(const View &input, size_t across) {
    OpFoldResult along = input.strides.back();
    return isOneInteger(input.strides[across]) && !isZeroInteger(along) && !isOneInteger(along);
  }

  Value build() {
    int64_t bytes = 0;
    for (const View &input : code.inputs) {
      bool isTiled = isTransposed(input, across);
      bytes += isTiled ? kTile * kTilePitch * host::byteSize(input.element) : 0;
      tiles.push_back(isTiled && bytes <= kSharedBytes
                          ? builder.sharedArray(input.element, kTile * kTilePitch)
                          : Value());
    }
    Values counts = sizes;
    for (size_t loop : {across, last()})
      counts[loop] = builder.divideUp(sizes[loop], kTile);
    return builder.forEachBlock(builder.productOf(counts), kBlockSize, [&](Value block) {
      corner = builder.coordinates(block, counts);
      for (size_t loop : {across, last()})
        corner[loop] = builder.multiply(corner[loop], builder.index(kTile));
      sweep(/*fills=*/true, [&](ValueRange point, Value slot) { fill(point, slot); });
      builder.barrier();
      sweep(/*fills=*/false, [&](ValueRange point, Value slot) { drain(point, slot); });
      if (builder.repeatsBlocks())
        builder.barrier();
    });
  }

private:
  size_t last() const { return sizes.size() - 1; }

  /// Visits the tile with a warp's threads side by side along one of the two loops.
  void sweep(bool fills, function_ref<void(ValueRange, Value)> visit) {
    Value lane = builder.remainder(builder.thread(), builder.index(kTile));
    Value warp = builder.divide(builder.thread(), builder.index(kTile));
    for (int64_t first = 0; first < kTile; first += kBlockSize / kTile) {
      Value line = builder.add(warp, builder.index(first));
      Value row = fills ? lane : line, column = fills ? line : lane, inside;
      Values point = corner;
      for (auto [loop, step] : {std::pair(across, row), std::pair(last(), column)}) {
        point[loop] = builder.add(corner[loop], step);
        inside = builder.both(inside, builder.within(point[loop], sizes[loop], kTile));
      }
      Value slot = builder.add(builder.multiply(row, builder.index(kTilePitch)), column);
      builder.when(inside, [&] { visit(point, slot); });
    }
  }

  void fill(ValueRange point, Value slot) {
    for (auto [input, tile] : llvm::zip_equal(code.inputs, tiles))
      if (tile)
        builder.store({tile, input.element, slot}, code.read(input, point));
  }

  void drain(ValueRange point, Value slot) {
    Values elements;
    for (auto [input, tile] : llvm::zip_equal(code.inputs, tiles))
      elements.append(tile ? builder.load({tile, input.element, slot}) : code.read(input, point));
    for (auto [output, element] : llvm::zip_equal(code.outputs, code.compute(point, elements)))
      code.write(output, point, element);
  }

  KernelBuilder &builder;
  const StageCode &code;
  const size_t across;
  const Values sizes;
  /// For each input, its tile or null.
  Values tiles;
  Values corner;
};

} // namespace

Value buildPointwiseKernel(KernelState &state, host::StageOp stage) {
  StageCode code(state, stage);
  ArrayRef<OpFoldResult> sizes = code.outputs.front().sizes;
  auto isLong = [](OpFoldResult size) {
    return getConstantIntValue(size).value_or(kShortestTiledLoop) >= kShortestTiledLoop;
  };
  for (size_t loop = 0; loop + 1 < sizes.size(); ++loop)
    for (const View &input : code.inputs)
      if (TransposingKernel::isTransposed(input, loop) && isLong(sizes[loop]) &&
          isLong(sizes.back()))
        return TransposingKernel(state.builder, code, loop).build();
  return buildFlat(state.builder, code);
}

} // namespace mlir::strew::cuda
