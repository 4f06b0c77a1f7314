#ifndef STREW_TRANSFORMS_TIMELINE_WORK_H
#define STREW_TRANSFORMS_TIMELINE_WORK_H

#include "transforms/cost/Hardware.h"
#include "transforms/plan/FirstRank.h"

#include "llvm/ADT/SetVector.h"

#include <optional>
#include <tuple>

namespace mlir::strew {

/// A product, an attention or a grouped product.
bool multiplies(Operation *op);

/// A collective, unless it is over no axes and so a local copy.
bool communicates(Operation *op);

bool isControlFlow(Operation *op);

/// What each op of a local function stores and how long it takes on the first rank, as the back end
/// for `hardware` will run it. It holds for as long as the function stays as it is, and the times
/// that it has given hold also once ops are reordered.
class Work {
public:
  Work(func::FuncOp local, const Hardware &hardware);

  /// Whether the op's users compute its elements as they need them.
  bool isFused(Operation *op) const;
  /// The tensor in whose memory a result lies, if it is a view.
  static Value viewedBy(OpResult result);
  /// Whether the op does nothing in its own place: it is fused, or a view.
  bool isFree(Operation *op) const;

  /// The stored tensors that running `op` reads, through views and fused ops.
  llvm::SetVector<Value> storedInputs(Operation *op) const;

  /// Of an op that `multiplies`.
  long double flopsOf(Operation *op) const;
  /// Of one op that is not control flow, with all that is fused into it. A collective's is its time
  /// on the wire.
  double secondsOf(Operation *op) const;
  /// A rank's larger buffer.
  int64_t countedBytesOf(CollectiveOpInterface op) const;

  func::FuncOp function;
  const Hardware &hardware;
  const FirstRank rank;

private:
  struct Traffic {
    int64_t bytes = 0;
    double seconds = 0;
  };

  Traffic trafficOf(CollectiveOpInterface op) const;
  double findSeconds(Operation *op) const;
  double multiplyingSeconds(Operation *op) const;
  double kernelSecondsOf(Operation *op) const;
  double iterationsOf(Operation *op) const;

  Mesh mesh;
  mutable std::optional<DenseSet<Operation *>> fused;
  mutable DenseMap<Operation *, double> seconds;
  /// By op name, attributes and result type, for those whose sizes are static.
  mutable DenseMap<std::tuple<OperationName, Attribute, Type>, Traffic> traffic;
};

/// The tensors that `op` and the ops within it read from outside.
SmallVector<Value> getReadTensors(Operation *op);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_TIMELINE_WORK_H
