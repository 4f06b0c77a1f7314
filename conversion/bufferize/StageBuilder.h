#ifndef STREW_CONVERSION_BUFFERIZE_STAGEBUILDER_H
#define STREW_CONVERSION_BUFFERIZE_STAGEBUILDER_H

#include "conversion/bufferize/Memory.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/SmallBitVector.h"

namespace mlir::strew {

/// Builds a kernel of one stage: first its body, with all fused producers in it, and then, once the
/// caller has seen what it reads and chosen the outputs, the op.
class StageBuilder {
public:
  StageBuilder(Memory &memory, ArrayRef<OpFoldResult> loopSizes);

  const Point &loops() const { return identity; }
  /// With one dimension for each loop.
  ArrayRef<host::View> inputs() const { return inputViews; }
  host::View inLoops(const host::View &view, AffineMap map);

  Value elementAt(Value value, const Point &point);
  Value read(const host::View &view, const Point &point);
  /// What the body of `op` yields, at the stage's own loops. If `reduces`, the inits' arguments are
  /// the stage's accumulators.
  SmallVector<Value> compute(linalg::GenericOp op, bool reduces);

  /// Whether the stage can write `output`, given in loops, without changing what it has yet to
  /// read.
  bool canOverwrite(const host::View &output) const;
  void reserveInputs();

  /// `parallel` has the loops that do not reduce; empty means all.
  void finish(ArrayRef<host::View> outputs, ValueRange yields, llvm::SmallBitVector parallel = {},
              ValueRange inits = {});

private:
  SmallVector<Value> inlineBody(linalg::GenericOp op, const Point &point, ValueRange arguments);
  SmallVector<Value> operandsAt(linalg::GenericOp op, const Point &point, bool withInits);
  Value computeFused(Value tensor, const Point &point);
  Value indexValue(const LinearIndex &index);
  Value lowerAccess(Operation *op, const Point &point);

  Memory &memory;
  Indices loopSizes;
  Point identity;
  Block body;
  OpBuilder inBody;
  SmallVector<host::View> inputViews;
  SmallVector<Value> inputArguments;
  SmallVector<Value> accumulators;
  /// The buffers that the body loads from at indices that it computes.
  SmallVector<Value> gathered;
  DenseMap<Value, SmallVector<std::pair<Point, Value>, 1>> computed;
};

Indices loopSizesOf(linalg::GenericOp op, const Memory &memory);

/// The indices in the sliced tensor of the slice's element at `point`.
Point pointInSliced(Memory &memory, OffsetSizeAndStrideOpInterface slice,
                    const llvm::SmallBitVector &dropped, const Point &point, size_t loopCount);

/// Nothing is emitted if the two are the same place.
void emitCopy(Memory &memory, const host::View &source, const host::View &target);

/// Writes a tensor's elements to `target`, which may be one that it reads.
void emitStore(Memory &memory, Value value, const host::View &target);

/// The tensor in memory: where it is, or else in a new temporary.
host::View storedView(Memory &memory, Value value);

} // namespace mlir::strew

#endif // STREW_CONVERSION_BUFFERIZE_STAGEBUILDER_H
