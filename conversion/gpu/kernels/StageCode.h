// Builds a stage's accesses and arithmetic at the points that a kernel's mapping gives a thread.

#ifndef STREW_CONVERSION_GPU_KERNELS_STAGECODE_H
#define STREW_CONVERSION_GPU_KERNELS_STAGECODE_H

#include "conversion/gpu/kernels/Divisibility.h"
#include "conversion/gpu/kernels/KernelBuilder.h"
#include "conversion/ir/Ops.h"

#include "llvm/ADT/DenseMap.h"

namespace mlir::strew::cuda {

/// What the stages of a kernel share.
struct KernelState {
  KernelBuilder &builder;
  const Divisibility &divisibility;

  /// Each `strew_host.local`'s value so far, which every thread of the row has.
  DenseMap<Value, Value> locals = DenseMap<Value, Value>();
};

/// For each input or output, its elements along a run.
using Runs = SmallVector<Values>;

bool isLocal(const host::View &view);

/// A point has an index for each loop. A run is `width` points along the last loop, and starts at a
/// multiple of `width`.
class StageCode {
public:
  StageCode(KernelState &state, host::StageOp stage);

  /// The longest run whose accesses are all aligned vectors or broadcasts. With `mayLeaveTail` it
  /// need not divide the last loop.
  int64_t widestRun(bool mayLeaveTail = false) const;
  bool lastLoopDivides(int64_t width) const;
  /// The sizes of the loops from `first` on, the last in runs.
  Values sizesFrom(size_t first, int64_t width = 1) const;

  Values read(const host::View &view, ValueRange point, int64_t width = 1) const;
  void write(const host::View &view, ValueRange point, ValueRange elements) const;
  /// An element of each view.
  Values readAll(ArrayRef<host::View> views, ValueRange point) const;
  /// What the load reads, computed before it. Zero if its indices are out of bounds.
  Value gather(host::LoadOp load) const;

  Runs readInputs(ValueRange point, int64_t width) const;
  /// Calls `visit` with each point of a run and the inputs' elements there.
  void forRun(ValueRange point, int64_t width, const Runs &runs,
              function_ref<void(ValueRange, ValueRange)> visit) const;
  /// Clones the body, and gives what it yields.
  Values compute(ValueRange point, ValueRange elements, ValueRange accumulators = {}) const;
  /// The same for other values of the body, without the ops that depend on the accumulators.
  Values computeTerms(ValueRange point, ValueRange elements, ValueRange terms) const;
  /// One iteration of a stage whose accumulators stay in memory.
  void updateInPlace(ValueRange point) const;
  /// Computes and writes a run of a stage that does not reduce.
  void mapRun(ValueRange point, int64_t width, const Runs &runs) const;
  void mapRun(ValueRange point, int64_t width) const {
    mapRun(point, width, readInputs(point, width));
  }

  host::StageOp stage;
  SmallVector<host::View> inputs;
  SmallVector<host::View> outputs;

private:
  int64_t alignmentOf(const host::View &view, int64_t width) const;
  Place placeOf(const host::View &view, ValueRange point, int64_t width) const;
  Values cloneBody(ValueRange point, ValueRange elements, ValueRange accumulators,
                   ValueRange wanted) const;

  KernelState &state;
  KernelBuilder &builder;
};

} // namespace mlir::strew::cuda

#endif // STREW_CONVERSION_GPU_KERNELS_STAGECODE_H
