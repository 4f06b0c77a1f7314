// A model's layers repeat, so what a change does to a few of them says what it does to all. A
// *sample* is a copy of a function from which the middle of each run of layers is cut out:
//
//   embed  L0 L1 L2 ... L30 L31  head      ->      embed  L0 L1 L31  head
//
// L31 then reads from L1 what it read from L30. A sample is for measuring, and computes nonsense.

#ifndef STREW_TRANSFORMS_TIMELINE_SAMPLE_H
#define STREW_TRANSFORMS_TIMELINE_SAMPLE_H

#include "support/Repeats.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"

#include <optional>
#include <vector>

namespace mlir::strew {

struct Sample {
  /// Beside the original, with the same signature.
  OwningOpRef<func::FuncOp> function;
  /// From each of the original's ops to the one that stands for it.
  IRMapping standIns;
  /// Whether a layer's tensors are read long after it, so that memory grows with the layers.
  bool accumulates = false;
};

class Sampler {
public:
  /// A first, a middle and a last one.
  static constexpr size_t kLayers = 3;

  explicit Sampler(func::FuncOp local);

  /// Keeps that many layers of each run, at least two. Nothing if that is not much shorter.
  std::optional<Sample> take(size_t layers = kLayers) const;

private:
  func::FuncOp local;
  std::vector<Operation *> ops;
  std::vector<::strew::Repeat> runs;
};

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_TIMELINE_SAMPLE_H
