// A model's layers repeat, so what a change does to a few of them says what it does to all. A
// *sample* is a copy of a function from which the middle of each run of layers is cut out:
//
//   embed  L0 L1 L2 ... L30 L31  head      ->      embed  L0 L1 L31  head
//
// L31 then reads from L1 what it read from L30. A sample is for measuring, and computes nonsense.

#ifndef STREW_TRANSFORMS_TIMELINE_SAMPLE_H
#define STREW_TRANSFORMS_TIMELINE_SAMPLE_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"

#include <optional>

namespace mlir::strew {

struct Sample {
  /// Beside the original, with the same signature.
  OwningOpRef<func::FuncOp> function;
  /// From each of the original's ops to the one that stands for it.
  IRMapping standIns;
  /// Whether memory may grow with the layers: a layer's tensors are read long after it, or all
  /// multiply one tensor, which the back end may do at once.
  bool accumulates = false;
};

/// Nothing, unless it is much shorter.
std::optional<Sample> takeSample(func::FuncOp local);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_TIMELINE_SAMPLE_H
